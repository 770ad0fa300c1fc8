"""Whether a GPU can be used at all, and which one a call is meant for."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from tutorlib.runtime.launches import tensors_in

OLDEST = (7, 5)  # compute capability; Triton and CUDA 13 compile for nothing older


def has_usable_gpu() -> bool:
    return torch.cuda.is_available() and torch.cuda.get_device_capability() >= OLDEST


def why_too_old() -> str | None:
    """If there is a GPU that cannot be used."""
    if not torch.cuda.is_available() or has_usable_gpu():
        return None
    has, needs = ("{}.{}".format(*each) for each in (torch.cuda.get_device_capability(), OLDEST))
    name = torch.cuda.get_device_name()
    return f"Your {name} has compute capability {has}, and the lessons need {needs} or later."


def on_the_card_of(*values: Any) -> AbstractContextManager[Any]:
    """Make current the GPU that holds these tensors. Kernels and timers go to the current one."""
    device = next((x.device for x in tensors_in(values) if x.is_cuda), None)
    if device is None or device.index == torch.cuda.current_device():
        return nullcontext()
    return torch.cuda.device(device)
