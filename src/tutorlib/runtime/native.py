"""What C and CUDA cells share: a parameter list, and Python's arguments checked against it."""

import ctypes
import re
from typing import Any

import torch

from tutorlib.runtime.storage import require_memory

_SCALARS: dict[str, Any] = {
    "bool": ctypes.c_bool,
    "char": ctypes.c_int8,
    "short": ctypes.c_short,
    "int": ctypes.c_int,
    "long": ctypes.c_long,
    "long long": ctypes.c_longlong,
    "unsigned": ctypes.c_uint,
    "unsigned char": ctypes.c_uint8,
    "unsigned short": ctypes.c_ushort,
    "unsigned int": ctypes.c_uint,
    "unsigned long": ctypes.c_ulong,
    "unsigned long long": ctypes.c_ulonglong,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
    **{f"int{bits}_t": getattr(ctypes, f"c_int{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": getattr(ctypes, f"c_uint{bits}") for bits in (8, 16, 32, 64)},
}
_POINTEES = {
    "float": torch.float32,
    "double": torch.float64,
    "int": torch.int32,
    "half": torch.float16,
    "__half": torch.float16,
    "__nv_bfloat16": torch.bfloat16,
}
_QUALIFIERS = "const", "volatile", "restrict", "__restrict", "__restrict__"
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class CompileError(ValueError):
    """C or CUDA C++ source did not compile. The message holds the compiler's own."""


class NativeFunction:
    """One function in `source`, whose parameter list says how to pass Python's arguments."""

    def __init__(self, source: str, heading: str, example: str, defines: dict[str, Any]) -> None:
        self.source, self.defines = source, defines
        self.code = _COMMENT.sub("", source)
        found = re.findall(heading + r"\s*(\w+)\s*\(([^)]*)\)\s*\{", self.code, re.MULTILINE)
        if len(found) != 1:
            raise CompileError(f"Expected one function like `{example}`, found {len(found)}.")
        self.__name__, parameters = found[0]
        listed = [each for each in parameters.split(",") if each.strip() not in ("", "void")]
        self._parameters = [self._parse(parameter) for parameter in listed]

    def _parse(self, parameter: str) -> tuple[str, str, bool]:
        """Its name, its type, and whether it points to that."""
        is_pointer = "*" in parameter or "[" in parameter
        *words, name = re.findall(r"\w+", re.sub(r"\[.*", "", parameter)) or [parameter]
        kind = " ".join(word for word in words if word not in _QUALIFIERS)
        if not is_pointer and (kind := str(self.defines.get(kind, kind))) not in _SCALARS:
            raise CompileError(
                f"Parameter {name} must be a pointer, or a plain number such as an int or a float."
            )
        return name, kind, is_pointer

    def _convert(self, args: tuple[Any, ...]) -> dict[str, Any]:
        """By name: tensors as they are, and numbers as C has them."""
        if len(args) != len(self._parameters):
            names = ", ".join(name for name, _, _ in self._parameters)
            raise TypeError(f"{self.__name__} takes ({names}), but got {len(args)} arguments.")
        converted: dict[str, Any] = {}
        for (name, kind, is_pointer), value in zip(self._parameters, args, strict=True):
            if is_pointer:
                if not isinstance(value, torch.Tensor):
                    raise TypeError(f"{name} must be a tensor, but got {value!r:.60}.")
                if value.dtype != _POINTEES.get(kind, value.dtype):
                    raise TypeError(f"{name} is a {kind}*, but the tensor is {value.dtype}.")
                require_memory(name, value)
                if value.is_neg() or value.is_conj():  # a copy would not receive what is written
                    how = "neg" if value.is_neg() else "conj"
                    raise ValueError(
                        f"{name} is marked as having other signs than its memory has, and "
                        f"{self.__name__} would not see the mark. Pass {name}.resolve_{how}()."
                    )
                converted[name] = value
                continue
            whole = kind not in ("float", "double")
            if not isinstance(value, int if whole else int | float):
                raise TypeError(f"{name} is declared {kind}, but got {value!r:.60}.")
            converted[name] = _SCALARS[kind](value)
            if whole and converted[name].value != value:
                raise OverflowError(f"{name} is declared {kind}, which cannot hold {value}.")
        return converted

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__name__}>"
