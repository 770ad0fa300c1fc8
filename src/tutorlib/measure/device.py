"""The hardware at hand."""

import dataclasses
import importlib.metadata
import os
import platform
import re
from functools import cache, partial
from pathlib import Path
from typing import Any

import torch

from tutorlib.measure import journal
from tutorlib.measure.recording import RecordingError
from tutorlib.measure.timer import time_calls
from tutorlib.models.gpus import GPU, identify
from tutorlib.runtime.cards import has_usable_gpu
from tutorlib.runtime.precision import patch_precision


def describe(card: Any) -> GPU:
    """A `GPU` from PyTorch's device properties. Peaks come from the table, or are zero."""
    known = identify(card.name, card.multi_processor_count)
    return GPU(
        name=known.name if known else card.name.removeprefix("NVIDIA "),
        capability=(card.major, card.minor),
        sms=card.multi_processor_count,
        memory=card.total_memory,
        l2=card.L2_cache_size,
        shared_per_sm=card.shared_memory_per_multiprocessor,
        shared_per_block=card.shared_memory_per_block_optin,
        threads_per_sm=card.max_threads_per_multi_processor,
        bandwidth=known.bandwidth if known else 0.0,
        fp32=known.fp32 if known else 0.0,
        tf32=known.tf32 if known else None,
        fp16=known.fp16 if known else 0.0,
    )


def with_measured_peaks(gpu: GPU) -> GPU:
    """`gpu` with the rates of a large copy and of cuBLAS in place of a data sheet's."""

    def matmul_rate(dtype: torch.dtype, tf32: bool = False) -> float:
        a = torch.randn(4096, 4096, device="cuda", dtype=dtype)
        with patch_precision(matmul="tf32" if tf32 else "ieee"):
            return 2 * 4096**3 / time_calls([partial(torch.matmul, a, a)])[0]

    x = torch.randn(gpu.streaming_size // 4, device="cuda")
    return dataclasses.replace(
        gpu,
        bandwidth=2 * x.nbytes / time_calls([x.clone])[0],
        fp32=matmul_rate(torch.float32),
        tf32=matmul_rate(torch.float32, tf32=True) if gpu.capability >= (8, 0) else None,
        fp16=matmul_rate(torch.float16),
        peaks_from="measured",
    )


@cache
def _card(index: int) -> GPU:
    """It must be the current one, in case its peaks have to be measured."""
    gpu = describe(torch.cuda.get_device_properties(index))
    return gpu if gpu.bandwidth else with_measured_peaks(gpu)


def current_gpu() -> GPU | None:
    return _card(torch.cuda.current_device()) if has_usable_gpu() else None


def require_gpu(task: str) -> GPU:
    if (gpu := current_gpu()) is None:
        raise RecordingError(f"{task} needs a GPU, and none is in use. See `tutorlib doctor`.")
    return gpu


def live_gpu() -> GPU | None:
    """The GPU at hand, unless the user chose to replay a recording."""
    return None if os.environ.get(journal.RECORDING) else current_gpu()


@cache
def cpu_name() -> str:
    info = Path("/proc/cpuinfo")
    found = re.search(r"model name\s*:\s*(.+)", info.read_text()) if info.exists() else None
    return re.sub(r"\((R|TM)\)", "", found[1]).strip() if found else platform.machine()


def _version(package: str) -> str:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return "none"


def software() -> dict[str, str]:
    """What a recording names besides its GPU."""
    versions = {package: _version(package) for package in ("triton", "transformers")}
    return {"torch": torch.__version__, **versions, "cpu": cpu_name()}
