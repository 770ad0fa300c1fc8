"""Makes a newer GPU pass for the card named in TUTORLIB_IMITATED, such as T4.

With this folder on PYTHONPATH, Python runs this file first: in pytest's workers, in the lessons'
kernels, and under Nsight Compute. Triton then lowers its kernels as for that card, lessons and
launchers see its SMs, L2 and memory, and a kernel or a tensor that it could not hold is refused.
The last step of compiling, CUDA C++ and PyTorch's own kernels remain those of the real GPU.
"""

import os
from unittest.mock import patch

import torch
from triton.compiler import compiler

from tutorlib import models
from tutorlib.measure import device, journal
from tutorlib.runtime import routing

CARD = models.gpu(os.environ[journal.IMITATED])
_limit_the_real_memory = torch.cuda.set_per_process_memory_fraction


def _limit_memory(fraction: float) -> None:
    real = torch.cuda.get_device_properties().total_memory
    _limit_the_real_memory(fraction * CARD.memory / real)


os.environ["TRITON_OVERRIDE_ARCH"] = "sm{}{}".format(*CARD.capability)
patch.object(compiler, "max_shared_mem", lambda index: CARD.shared_per_block).start()
patch.object(device, "describe", lambda properties: CARD).start()
patch.object(routing, "_cuda_target", lambda index: routing.Target.of(CARD)).start()
patch.object(torch.cuda, "set_per_process_memory_fraction", _limit_memory).start()
torch.cuda._lazy_call(lambda: _limit_memory(1.0))
