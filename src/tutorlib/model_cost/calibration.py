"""Runs the microbenchmarks on the GPU at hand, and keeps their times and power as a recording."""

from pathlib import Path

from tutorlib.measure.device import software
from tutorlib.measure.energy import steady
from tutorlib.measure.recording import Entry, Recording
from tutorlib.measure.shelf import SHIPPED, folder_name
from tutorlib.model_cost.microbenchmarks import microbenchmarks
from tutorlib.models import GPU
from tutorlib.runtime.precision import patch_precision

NAME = "calibration"
DEFAULTS = {"matmul": "ieee", "convolution": "tf32"}  # PyTorch's own
_METERED_SECONDS = 2.0


def path_for(gpu_name: str) -> Path:
    return SHIPPED / folder_name(gpu_name) / f"{NAME}.json"


def calibrate(gpu: GPU) -> Recording:
    entries = []
    for bench in microbenchmarks(in_bf16=gpu.has_bf16):
        call, turns = bench.on_a_gpu()
        with patch_precision(**DEFAULTS):
            found = steady(call, _METERED_SECONDS if bench.metered else 0)
        values = {"time": found.seconds / turns} | ({"watts": found.watts} if found.watts else {})
        entries.append(Entry("steady", str(bench), "", values))
    return Recording.of_today(NAME, software(), gpu, entries, claims=[])
