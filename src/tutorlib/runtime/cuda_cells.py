"""CUDA C++ written in a notebook cell: compiled at once, and launched on tensors."""

import math
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import torch

from tutorlib.models import GPUS
from tutorlib.runtime import nvrtc, routing
from tutorlib.runtime.cards import has_usable_gpu, on_the_card_of
from tutorlib.runtime.errors import KernelRuleError, NotInterpreted, too_large
from tutorlib.runtime.launches import LARGEST_GRID, Launch, tensors_in
from tutorlib.runtime.native import NativeFunction

_BOUNDS = r"(?:\s*__launch_bounds__\s*\((?:[^()]|\([^()]*\))*\))?"
_HEADING = rf"(?:__global__{_BOUNDS}\s+void\b|\bvoid\s+__global__\b){_BOUNDS}"
_TEMPLATE = re.compile(r"template\s*<([^;{}]*?)>\s*(?:static\s+|void\s+)*__global__")
_LARGEST_BLOCK, _MOST_THREADS = (1024, 1024, 64), 1024


class CudaKernel(NativeFunction):
    """One `__global__` function, launched as `kernel[blocks, threads](*args)`.

    A keyword argument is its template argument of that name, or else a `#define`. It is compiled
    at once, so that a typo shows, unless there is neither a GPU nor NVRTC. On CPU tensors it is
    interpreted.
    """

    def __init__(self, source: str, **defines: Any) -> None:
        super().__init__(source, _HEADING, "__global__ void f(...) {", defines)
        self.variables: dict[str, torch.Tensor] = {}  # its __device__ ones, when interpreted
        self._loaded: dict[int, Any] = {}  # by the GPU's index
        if has_usable_gpu():
            self.compiled(torch.cuda.get_device_capability())
        elif nvrtc.has_nvrtc():
            self.compiled(nvrtc.WITHOUT_A_GPU)

    @property
    def lines(self) -> list[str]:
        """Of the source, without its comments. The first is line 1."""
        return [line.partition("//")[0] for line in self.source.split("\n")]

    def compiled(self, capability: tuple[int, int]) -> nvrtc.Compiled:
        values = {k: str(v).lower() if isinstance(v, bool) else v for k, v in self.defines.items()}
        name = self.__name__
        if template := _TEMPLATE.search(self.code):
            arguments = []
            for parameter in template[1].split(","):
                declared, _, default = parameter.partition("=")
                key = declared.split()[-1]
                if key not in values and not default:
                    raise TypeError(f"{name} is a template. Give CudaKernel a value for {key}=.")
                arguments.append(str(values.pop(key, default)))
            name += f"<{', '.join(arguments)}>"
        # In the source and not as options, where a name like T would reach NVRTC's own header.
        defines = "".join(f"#define {key} {value}\n" for key, value in values.items())
        source = f"{defines}#line 1\n{self.source}"
        return nvrtc.compiled(source, name, "sm_{}{}".format(*capability))

    def compile(self, capability: tuple[int, int]) -> Any:
        """Its machine code for such a GPU, as cuda.core's `ObjectCode`."""
        made = self.compiled(capability)
        from cuda.core import ObjectCode

        return ObjectCode.from_cubin(made.cubin)

    def __getitem__(self, shape: tuple[Any, ...]) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) not in (2, 3):
            raise TypeError(
                f"Launch it as {self.__name__}[blocks, threads](...), with the bytes of any "
                "dynamic shared memory as a third."
            )
        grid = _sides(shape[0], "blocks in a grid", LARGEST_GRID)
        threads = _sides(shape[1], "threads in a block", _LARGEST_BLOCK)
        shared = shape[2] if len(shape) == 3 else 0
        if math.prod(threads) > _MOST_THREADS:
            raise KernelRuleError(f"A block has at most 1,024 threads, and {threads} is more.")
        if not isinstance(shared, int | np.integer) or shared < 0:
            raise KernelRuleError(f"Shared memory is a whole number of bytes, not {shared!r}.")
        options = {"threads": threads, "shared": int(shared)}
        return lambda *args: self._send(Launch(self, grid, self._convert(args), options))

    def _send(self, launch: Launch) -> None:
        tensors = list(tensors_in(list(launch.arguments.values())))
        if len(devices := {str(x.device) for x in tensors}) > 1 and not routing.is_diverted():
            raise ValueError(f"{self.__name__} got tensors on {' and '.join(sorted(devices))}.")
        if has_usable_gpu() and all(x.is_cuda for x in tensors) and not routing.is_diverted():
            with on_the_card_of(*tensors):
                self._on_the_gpu(launch)
            return
        if not nvrtc.has_nvrtc():
            raise NotInterpreted(
                f"{self.__name__} is CUDA C++, which cannot run here without NVRTC. That comes "
                "with PyTorch on Linux and under WSL2."
            )
        self._require_room(launch, nvrtc.WITHOUT_A_GPU, GPUS["H100"].shared_per_block)
        routing.send(launch)

    def _require_room(self, launch: Launch, capability: tuple[int, int], limit: int) -> None:
        if (need := self.compiled(capability).shared + launch.options["shared"]) > limit:
            raise KernelRuleError(too_large(need, limit, "Make the tile smaller."))

    def _on_the_gpu(self, launch: Launch) -> None:
        """On the current one."""
        from cuda import core
        from cuda.bindings import driver

        index, shared = torch.cuda.current_device(), launch.options["shared"]
        core.Device(index).set_current()
        if index not in self._loaded:
            capability = torch.cuda.get_device_capability()
            entry = self.compiled(capability).entry
            self._loaded[index] = self.compile(capability).get_kernel(entry), 0
        kernel, allowed = self._loaded[index]
        if shared > allowed:  # a kernel must ask for more than 48 KiB
            card: Any = torch.cuda.get_device_properties(index)
            self._require_room(launch, (card.major, card.minor), card.shared_memory_per_block_optin)
            attribute = driver.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
            driver.cuKernelSetAttribute(attribute, shared, kernel.handle, driver.CUdevice(index))
            self._loaded[index] = kernel, shared
        stream = core.Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        config = core.LaunchConfig(grid=launch.grid, block=launch.geometry.block, shmem_size=shared)
        values = [
            value.data_ptr() if isinstance(value, torch.Tensor) else value
            for value in launch.arguments.values()
        ]
        core.launch(stream, config, kernel, *values)


def _sides(given: Any, what: str, largest: tuple[int, ...]) -> tuple[int, ...]:
    sides = tuple(given) if isinstance(given, tuple | list) else (given,)
    if not 1 <= len(sides) <= 3 or not all(isinstance(n, int | np.integer) for n in sides):
        raise KernelRuleError(f"The {what} are one to three whole numbers; got {given!r}.")
    for axis, side, most in zip("xyz", sides, largest, strict=False):
        if not 1 <= side <= most:
            raise KernelRuleError(
                f"A GPU takes 1 to {most:,} {what} along {axis}, and this launch asks for {side:,}."
            )
    return tuple(map(int, sides))
