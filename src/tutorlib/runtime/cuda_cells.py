"""CUDA C++ written in a notebook cell: compiled at once, and launched on tensors."""

import ctypes
from collections.abc import Callable
from functools import cache
from typing import Any

import torch

from tutorlib.runtime.cards import has_usable_gpu, on_the_card_of
from tutorlib.runtime.launches import tensors_in
from tutorlib.runtime.native import CompileError, NativeFunction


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


class CudaKernel(NativeFunction):
    """One `extern "C" __global__` function, launched as `kernel[blocks, threads](*args)`.

    Keyword arguments become `#define`s. With no GPU it is still compiled, so that a typo shows,
    unless there is no NVRTC either.
    """

    def __init__(self, source: str, **defines: Any) -> None:
        heading = r'extern\s+"C"\s+__global__\s+void\s+(?:__launch_bounds__\([^)]*\))?'
        super().__init__(source, heading, 'extern "C" __global__ void f(...) {', defines)
        self._loaded: dict[int, Any] = {}  # by the GPU's index
        if has_usable_gpu():
            self.compile(torch.cuda.get_device_capability())
        elif has_nvrtc():
            self.compile((9, 0))

    def compile(self, capability: tuple[int, int]) -> Any:
        # In the source and not as options, where a name like T would reach NVRTC's own header.
        defines = "".join(f"#define {name} {value}\n" for name, value in self.defines.items())
        source = f"{defines}#line 1\n{self.source}"
        return _cubin(source, self.__name__, "sm_{}{}".format(*capability))

    def _launch(self, blocks: Any, threads: Any, values: list[Any]) -> None:
        """On the current GPU."""
        from cuda import core

        index = torch.cuda.current_device()
        core.Device(index).set_current()
        if index not in self._loaded:
            cubin = self.compile(torch.cuda.get_device_capability())
            self._loaded[index] = cubin.get_kernel(self.__name__)
        stream = core.Stream.from_handle(torch.cuda.current_stream().cuda_stream)
        config = core.LaunchConfig(grid=blocks, block=threads)
        pointers_as_ints = [v.value or 0 if type(v) is ctypes.c_void_p else v for v in values]
        core.launch(stream, config, self._loaded[index], *pointers_as_ints)

    def __getitem__(self, shape: tuple[Any, Any]) -> Callable[..., None]:
        if not isinstance(shape, tuple) or len(shape) != 2:
            raise TypeError(f"Launch it as {self.__name__}[blocks, threads](...).")

        def launch(*args: Any) -> None:
            if not has_usable_gpu():
                raise RuntimeError(
                    f"{self.__name__} is CUDA C++, which runs only on a GPU. With none, lab.time "
                    "and lab.verify give its recorded results."
                )
            values = self._convert(args, "cuda")
            if len(cards := {str(x.device) for x in tensors_in(args)}) > 1:
                raise ValueError(f"{self.__name__} got tensors on {' and '.join(sorted(cards))}.")
            with on_the_card_of(*args):
                self._launch(shape[0], shape[1], values)

        return launch
