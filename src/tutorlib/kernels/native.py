"""CUDA C++ and C written in a notebook cell: compiled at once, and called with tensors."""

import ctypes
import os
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Callable
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import torch

_SCALARS: dict[str, Any] = {
    "int": ctypes.c_int,
    "unsigned": ctypes.c_uint,
    "unsigned int": ctypes.c_uint,
    "long": ctypes.c_long,
    "long long": ctypes.c_longlong,
    "size_t": ctypes.c_size_t,
    "float": ctypes.c_float,
    "double": ctypes.c_double,
}
_POINTEES = {"float": torch.float32, "double": torch.float64, "int": torch.int32}
_COMMENT = re.compile(r"//[^\n]*|/\*.*?\*/", re.DOTALL)


class CompileError(ValueError):
    """C or CUDA C++ source did not compile. The message holds the compiler's own."""


class _NativeFunction:
    """One function in `source`, whose parameter list says how to pass Python's arguments."""

    def __init__(self, source: str, heading: str, example: str, defines: dict[str, Any]) -> None:
        self.source, self.defines = source, defines
        self.code = _COMMENT.sub("", source)
        found = re.findall(heading + r"\s*(\w+)\s*\(([^)]*)\)\s*\{", self.code, re.MULTILINE)
        if len(found) != 1:
            raise CompileError(f"Expected one function like `{example}`, found {len(found)}.")
        self.__name__, parameters = found[0]
        self._parameters = [self._parse(p) for p in parameters.split(",") if p.strip()]

    def _parse(self, parameter: str) -> tuple[str, str, bool]:
        *words, name = re.findall(r"\w+", parameter)
        kind = " ".join(w for w in words if w not in ("const", "restrict", "__restrict__"))
        if "*" not in parameter and kind not in _SCALARS:
            raise CompileError(
                f"Parameter {name} must be a pointer or one of {', '.join(_SCALARS)}."
            )
        return name, kind, "*" in parameter

    def _convert(self, args: tuple[Any, ...], device: str) -> list[Any]:
        if len(args) != len(self._parameters):
            names = ", ".join(name for name, _, _ in self._parameters)
            raise TypeError(f"{self.__name__} takes ({names}), but got {len(args)} arguments.")
        converted: list[Any] = []
        for (name, kind, is_pointer), value in zip(self._parameters, args, strict=True):
            if is_pointer:
                if not isinstance(value, torch.Tensor) or value.device.type != device:
                    raise TypeError(f"{name} must be a tensor on the device {device!r}.")
                if value.dtype != _POINTEES.get(kind, value.dtype):
                    raise TypeError(f"{name} is a {kind}*, but the tensor is {value.dtype}.")
                converted.append(ctypes.c_void_p(value.data_ptr()))
                continue
            whole = kind not in ("float", "double")
            if not isinstance(value, int if whole else int | float):
                raise TypeError(f"{name} is declared {kind}, but got {value!r}.")
            converted.append(_SCALARS[kind](value))
            if whole and converted[-1].value != value:
                raise OverflowError(f"{name} is declared {kind}, which cannot hold {value}.")
        return converted

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.__name__}>"


@cache
def has_nvrtc() -> bool:
    try:
        import cuda.core  # noqa: F401
        from cuda.bindings import nvrtc

        nvrtc.nvrtcVersion()
    except (ImportError, RuntimeError):  # the second, if the bindings find no library
        return False
    return True


@cache
def _cubin(source: str, name: str, arch: str) -> Any:
    if not has_nvrtc():
        raise CompileError(
            "CUDA cells need NVRTC. Install 'cuda-core[cu13]', or 'cuda-core[cu12]' if PyTorch is "
            "built for CUDA 12. Or hide the GPU with CUDA_VISIBLE_DEVICES=, to replay the lesson."
        )
    from cuda.core import Program, ProgramOptions

    options = ProgramOptions(name=f"{name}.cu", arch=arch)
    try:
        return Program(source, "c++", options).compile("cubin")
    except Exception as error:  # cuda-core does not export the class of NVRTC's errors
        raise CompileError(f"{name} did not compile for {arch}: {error}") from None


class CudaKernel(_NativeFunction):
    """One `extern "C" __global__` function, launched as `kernel[blocks, threads](*args)`.

    Keyword arguments become `#define`s. With no GPU it is still compiled, so that a typo shows,
    unless there is no NVRTC either.
    """

    def __init__(self, source: str, **defines: Any) -> None:
        heading = r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\([^)]*\))?'
        super().__init__(source, heading, 'extern "C" __global__ void f(...) {', defines)
        if torch.cuda.is_available():
            self.compile(torch.cuda.get_device_capability())
        elif has_nvrtc():
            self.compile((9, 0))

    def compile(self, capability: tuple[int, int]) -> Any:
        # In the source and not as options, where a name like T would reach NVRTC's own header.
        defines = "".join(f"#define {name} {value}\n" for name, value in self.defines.items())
        source = f"{defines}#line 1\n{self.source}"
        return _cubin(source, self.__name__, "sm_{}{}".format(*capability))

    @cached_property
    def _kernel(self) -> Any:
        return self.compile(torch.cuda.get_device_capability()).get_kernel(self.__name__)

    def __getitem__(self, shape: tuple[Any, Any]) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) != 2:
            raise TypeError(f"Launch it as {self.__name__}[blocks, threads](...).")

        def launch(*args: Any) -> None:
            if not torch.cuda.is_available():
                raise RuntimeError(
                    f"{self.__name__} is CUDA C++, which runs only on a GPU. With none, lab.time "
                    "and lab.verify give its recorded results."
                )
            from cuda import core

            values = self._convert(args, "cuda")
            core.Device(torch.cuda.current_device()).set_current()
            stream = core.Stream.from_handle(torch.cuda.current_stream().cuda_stream)
            config = core.LaunchConfig(grid=shape[0], block=shape[1])
            pointers_as_ints = [v.value or 0 if type(v) is ctypes.c_void_p else v for v in values]
            core.launch(stream, config, self._kernel, *pointers_as_ints)

        return launch


def c_compiler() -> list[str] | None:
    """The command that `$CC` names, or else the first common C compiler on the path."""
    for command in [os.environ["CC"]] if os.environ.get("CC") else ["cc", "gcc", "clang"]:
        if shutil.which(shlex.split(command)[0]):
            return shlex.split(command)
    return None


class CFunction(_NativeFunction):
    """One `void` C function for this CPU, called with CPU tensors.

    It is built with -ffast-math so that sums and `expf` are vectorised: keep inf and NaN out of it.
    """

    def __init__(self, source: str) -> None:
        super().__init__(source, r"^\s*void\s", "void f(...) {", {})
        compiler = c_compiler()
        if compiler is None:
            raise CompileError("No C compiler was found. Install gcc or clang, or set CC.")
        with tempfile.TemporaryDirectory() as folder:
            (Path(folder) / "cell.c").write_text(source)
            # Linking apart from -ffast-math keeps out start-up code that would flush the whole
            # process's denormals to zero.
            for step in (
                ["-O3", "-march=native", "-ffast-math", "-fPIC", "-c", "cell.c"],
                ["-shared", "cell.o", "-o", "cell.so", "-lm"],
            ):
                done = subprocess.run(compiler + step, cwd=folder, capture_output=True, text=True)
                if done.returncode:
                    raise CompileError(f"{self.__name__} did not compile:\n{done.stderr}")
            self._function = getattr(ctypes.CDLL(f"{folder}/cell.so"), self.__name__)
        self._function.restype = None

    def __call__(self, *args: Any) -> None:
        self._function(*self._convert(args, "cpu"))
