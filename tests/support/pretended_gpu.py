"""CPU tensors pass for a GPU's, and Triton's launches end at a stand-in for the compiled code.

So all that Python does in a call is run, and nothing is computed.
"""

import threading
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from types import SimpleNamespace
from unittest.mock import patch

import torch
import triton
from triton.backends.compiler import GPUTarget
from triton.runtime.jit import JITFunction

from tutorlib import models
from tutorlib.runtime import remembering, routing
from tutorlib.runtime.launches import is_descriptor

CARD = -1  # PyTorch's number for the CPU, so a real GPU's compiled kernels are left alone


@dataclass(frozen=True)
class Pointer:
    address: int


@dataclass
class Sent:
    """What reached a compiled kernel. `by_triton` is False for a launch that was only repeated."""

    code: object
    grid: tuple
    arguments: tuple
    stream: int
    card: int
    by_triton: bool


class Launcher:
    """As in Triton, `launch` wraps a function named `launcher`, which stands for the C code."""

    global_scratch_size = profile_scratch_size = 0

    def __init__(self, launch):
        self.launch = launch

    def __call__(self, *args):
        self.launch(*args)


@dataclass
class PretendedGPU:
    stream: int = 0
    card: int = CARD
    capturing: bool = False
    encodings: int = 0
    sent: list = field(default_factory=list)
    bound: list = field(default_factory=list)  # the threads that were given a context
    compiled: list = field(default_factory=list)

    @contextmanager
    def on_card(self, card):
        with patch.object(self, "card", card):
            yield

    def compile(self, kernel, key, signature, device, *_):
        """Its launcher reads of each argument what Triton's own would."""

        def read(value, kind):
            if isinstance(kind, tuple):
                return tuple(map(read, value, kind))
            if is_descriptor(value):
                fields = vars(value) | {"base": Pointer(value.base.data_ptr())}
                return type(value), *fields.values()
            if kind.startswith("*"):
                return Pointer(value if isinstance(value, int) else value.data_ptr())
            return value

        def launcher(function, grid, arguments, stream, by_triton):
            self.sent.append(Sent(function, grid, arguments, stream, self.card, by_triton))

        def encode_and_launch(x, y, z, stream, function, packed, metadata, entry, exit, *args):
            assert len(args) == len(signature) and packed == "packed"
            self.encodings += 1
            arguments = read(args, tuple(signature.values()))
            launcher(function, (x, y, z), arguments, stream, bool(metadata))

        compiled = SimpleNamespace(
            run=Launcher(encode_and_launch),
            function=(kernel.__name__, key),
            packed_metadata="packed",
            launch_metadata=lambda *_: "metadata",
        )
        kernel.device_caches[device][0][key] = compiled
        self.compiled.append(kernel)
        return compiled


@contextmanager
def pretending(name="H100"):
    gpu, spec = PretendedGPU(), models.gpu(name)
    target = replace(routing.Target.of(spec), gluon=spec.capability[0] == 9)
    driver = SimpleNamespace(
        get_current_device=lambda: CARD,
        get_current_stream=lambda card: gpu.stream,
        get_current_target=lambda: GPUTarget("cuda", 10 * spec.capability[0], 32),
    )
    guards = torch._C._dynamo.guards
    changes = [
        (triton.runtime.driver, "_active", driver),
        (JITFunction, "_do_compile", lambda *args: gpu.compile(*args)),
        (torch.Tensor, "is_cuda", True),
        (torch.cuda, "current_device", lambda: gpu.card),
        (torch._C, "_cuda_getDevice", lambda: gpu.card),
        (guards, "_empty_strided_cuda", guards._empty_strided_cpu),
        (torch.cuda, "device", lambda card: gpu.on_card(card) if card == CARD else nullcontext()),
        (torch.cuda, "set_device", lambda card: gpu.bound.append(threading.current_thread())),
        (torch.cuda, "is_current_stream_capturing", lambda: gpu.capturing),
        (routing, "_cuda_target", lambda device: target),
    ]
    with ExitStack() as stack:
        for owner, attribute, value in changes:
            stack.enter_context(patch.object(owner, attribute, value))
        try:
            yield gpu
        finally:
            remembering.forget()
            for kernel in gpu.compiled:
                kernel.device_caches.pop(CARD, None)
