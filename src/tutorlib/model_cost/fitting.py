"""A GPU's constants, fitted to its calibration or else assumed."""

import math
from collections import defaultdict
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import torch

from tutorlib import models
from tutorlib.measure import recording, recording_file, shelf
from tutorlib.measure.device import current_gpu
from tutorlib.measure.energy import power_limit
from tutorlib.model_cost import calibration
from tutorlib.model_cost.microbenchmarks import microbenchmarks
from tutorlib.model_cost.pricing import efforts, leader, share_in_use
from tutorlib.model_cost.steps import MATMUL_KINDS, Step
from tutorlib.models import GPU
from tutorlib.models.accelerators import KPU_T256, PRECISIONS, TDP, Efficiency, Hardware, family_of
from tutorlib.runtime.precision import patch_precision

Sample = tuple[list[Step], dict[str, float]]  # a kernel, and what was measured of it
# Where nothing was measured: the shares of the power limit that an idle GPU draws, that DRAM adds
# at full speed, and that arithmetic adds.
_ASSUMED_SHARES = 0.2, 0.55, 0.8
_GRIDS, _POINTS = 4, 25  # each grid is a quarter as wide as the one before; the last steps by 0.5%
_WITH_ERROR_CODES = models.GPUS["T4"], models.GPUS["L4"]  # those take a sixteenth of the memory


def hardware(gpu: str | GPU | Hardware) -> Hardware:
    """The constants for a preset's name, "cuda" for the GPU at hand, or a spec."""
    if isinstance(gpu, Hardware):
        return gpu
    name = gpu.strip().lower() if isinstance(gpu, str) else None
    if name in ("kpu", KPU_T256.name.lower()):
        return KPU_T256
    if name == "cuda":
        if (here := current_gpu()) is None:
            raise ValueError('gpu="cuda" needs a GPU, and none is in use. Name one, as in "H100".')
        gpu = here
    try:
        spec = models.gpu(gpu)
    except ValueError:
        known = ", ".join([*models.GPUS, KPU_T256.name])
        raise ValueError(f"Unknown gpu {gpu!r}. Name one of {known}, or pass a Hardware.") from None
    path = calibration.path_for(spec.name)
    return fitted(path, spec) if path.exists() else _assumed(spec)


def _peaks(gpu: GPU) -> dict[str, float]:
    peaks = {"fp32": gpu.fp32, "tf32": gpu.tf32 or gpu.fp32, "fp16": gpu.fp16}
    if gpu.capability >= (8, 9):
        peaks["fp8"] = 2 * gpu.fp16
    return peaks if gpu.has_bf16 else peaks | {"bf16": gpu.fp32}


def _known_power_limit(gpu: GPU) -> float | None:
    """From the table, or from the driver if it is the card in use."""
    if gpu.name in TDP:
        return TDP[gpu.name]
    return power_limit() if torch.cuda.is_initialized() and gpu == current_gpu() else None


def _guessed_power_limit(gpu: GPU) -> float:
    """That of the listed card that is most like it, scaled by their bandwidths."""

    def distance(other: GPU) -> float:
        shape = math.log(other.fp32 / other.bandwidth * gpu.bandwidth / gpu.fp32)
        return math.hypot(shape, math.log(other.bandwidth / gpu.bandwidth))

    like = min(models.GPUS.values(), key=distance)
    return TDP[like.name] * gpu.bandwidth / like.bandwidth


def _with_assumed_energy(gpu: GPU) -> Hardware:
    limit = _known_power_limit(gpu)
    watts = limit or _guessed_power_limit(gpu)
    idle, memory, compute = (share * watts for share in _ASSUMED_SHARES)
    return Hardware(
        name=gpu.name,
        peak=_peaks(gpu),
        bandwidth=gpu.bandwidth,
        idle_watts=idle,
        joules_per_byte=memory / gpu.bandwidth,
        joules_per_flop={precision: compute / peak for precision, peak in _peaks(gpu).items()},
        most_watts=limit or math.inf,
        units=gpu.sms,
        on_chip=gpu.shared_per_block,
        memory=gpu.memory * 15 // 16 if gpu in _WITH_ERROR_CODES else gpu.memory,
    )


def _assumed(gpu: GPU) -> Hardware:
    model = hardware(shelf.DEFAULT)
    source = f"modelled; efficiencies are the {model.name}'s, and energy constants are assumed"
    if not _known_power_limit(gpu):
        source += f", from a guess of {_guessed_power_limit(gpu):.0f} W for its power limit"
    borrowed = {"launch_s": model.launch_s, "efficiency": model.efficiency, "source": source}
    return replace(_with_assumed_energy(gpu), **borrowed)  # type: ignore[arg-type]


def _samples(made: recording.Recording) -> list[Sample]:
    found = {entry.call: entry.values for entry in made.entries}
    benches = {str(b): b for bf16 in (True, False) for b in microbenchmarks(in_bf16=bf16)}
    with patch_precision(**calibration.DEFAULTS):
        return [(bench.steps(), found[name]) for name, bench in benches.items() if name in found]


def _by_variant(samples: list[Sample]) -> dict[str, list[Sample]]:
    """A kind whose every sample has a variant gets those of its plainest variants."""
    found = defaultdict(list)
    for kernel, values in samples:
        lead = leader(kernel)
        found[f"{lead.kind}, {lead.variant}".rstrip(", ")].append((kernel, values))
    for kind in {key.split(", ")[0] for key in found} - set(found):
        details = {key: key.count(",") for key in found if key.startswith(f"{kind}, ")}
        plainest = (key for key, count in details.items() if count == min(details.values()))
        found[kind] = [sample for key in plainest for sample in found[key]]
    return found


def _efficiency(samples: list[Sample], ideal: Hardware) -> Efficiency:
    """The constants that come nearest to these times, by least squares of their logarithms.

    A roofline has a corner, at which a solver may stick. So this searches a grid, and then finer
    ones around the best point.
    """

    def terms(kernel: list[Step]) -> list[float]:
        flops = sum(step.flops / ideal.rate(step.precision) for step in kernel)
        memory = sum(step.bytes for step in kernel) / ideal.bandwidth
        share = share_in_use(kernel, ideal)
        return [leader(kernel).launches, memory / share, flops / share]

    relative = np.array([np.divide(terms(kernel), values["time"]) for kernel, values in samples])
    launches, memory, flops = relative.T
    multiplies = samples[0][0][0].kind in MATMUL_KINDS
    least, most = np.array([[0.5e-6, 0.05, 0.0004 if multiplies else 1], [40e-6, 1, 1]])
    low, high = least, most
    for _ in range(_GRIDS):
        axes = [np.unique(axis) for axis in np.geomspace(low, high, _POINTS).T]
        launch, of_bandwidth, of_peak = (axis[..., None] for axis in np.ix_(*axes))
        times = launch * launches + np.maximum(memory / of_bandwidth, flops / of_peak)
        misfit = np.square(np.log(times)).sum(-1)
        best = np.unravel_index(misfit.argmin(), misfit.shape)
        point = [float(axis[index]) for axis, index in zip(axes, best, strict=True)]
        reach = (high / low) ** (1 / 8)
        low, high = np.maximum(point / reach, least), np.minimum(point * reach, most)
    return Efficiency(launch_s=point[0], of_bandwidth=point[1], of_peak=point[2])


def _energy(samples: list[Sample], timed: Hardware) -> list[float] | None:
    """Idle watts, joules a byte and joules a FLOP in each precision, by relative least squares."""
    rows = []
    for kernel, values in samples:
        if watts := values.get("watts"):
            flops, nbytes = np.sum(efforts(kernel, timed), axis=0)
            own = family_of(leader(kernel).precision)
            by_precision = [flops if each == own else 0.0 for each in PRECISIONS]
            amounts = [values["time"], nbytes, *by_precision]
            rows.append(np.array(amounts) / (watts * values["time"]))
    if not rows or not (scale := np.max(rows, axis=0)).all():
        return None
    constants = np.linalg.lstsq(rows / scale, np.ones(len(rows)), rcond=None)[0] / scale
    return constants.tolist() if (constants > 0).all() else None


@cache
def fitted(path: Path, gpu: GPU) -> Hardware:
    made = recording_file.load(path)
    samples, ideal = _samples(made), _with_assumed_energy(gpu)
    by_kind = _by_variant(samples)
    if "elementwise" not in by_kind:
        raise recording.RecordingError(f"{path} is no calibration. Run `tutorlib calibrate`.")
    efficiency = {key: _efficiency(own, ideal) for key, own in sorted(by_kind.items())}
    source = f"modelled, with constants fitted on {made.gpu.name}"
    timed = replace(ideal, efficiency=efficiency, launch_s=efficiency["elementwise"].launch_s)
    if (energy := _energy(samples, timed)) is None:
        return replace(timed, source=f"{source}; energy constants are assumed")
    idle, a_byte, *a_flop = energy
    per_flop = dict(zip(PRECISIONS, a_flop, strict=True))
    if "fp8" in _peaks(gpu):
        per_flop["fp8"] = per_flop["fp16"] / 2
    if not gpu.has_bf16:
        per_flop["bf16"] = per_flop["fp32"]
    return replace(
        timed, idle_watts=idle, joules_per_byte=a_byte, joules_per_flop=per_flop, source=source
    )
