from collections.abc import Iterator

import torch

from tutorlib.exercises.budgets import at_most_atomics, at_most_passes, at_most_sectors
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import FAR_DOWN, Mistake, padded
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import probes
from tutorlib.exercises.sets.shapes import NEGATIVE, RAGGED, ROUND, far_down

_BLOCKS = "several blocks"
_SPANS = (32, 64, 128, 256, 512, 1024)  # what a warp or a block may take at once
_CLASSES, _UNLABELLED = 1000, -1
_TAPS = 17


def _count_labels(labels: torch.Tensor) -> torch.Tensor:
    labelled = (labels != _UNLABELLED).to(labels.dtype)
    return labels.new_zeros(_CLASSES).index_add(0, labels.clamp(min=0), labelled)


def _labels(draw: Draw, n: int, *, gaps: bool = True) -> torch.Tensor:
    labels = (draw(n).abs() * 1e5).int() % _CLASSES
    return labels.masked_fill(draw(n) > 1, _UNLABELLED) if gaps else labels


def _label_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (_labels(draw, 2048, gaps=False),),
        RAGGED: (_labels(draw, 301, gaps=False),),
        "some labels of -1": (_labels(draw, 500),),
        "all in the last class": (torch.full_like(_labels(draw, 200), _CLASSES - 1),),
        _BLOCKS: (_labels(draw, 30_001),),
    }


def _label_probes(draw: Draw) -> dict[str, Inputs]:
    return {
        "very many in one class": (torch.full((2 * probes.MANY,), 7, dtype=torch.int32),),
        "one label": (_labels(draw, 1, gaps=False),),
    }


def _running_max(x: torch.Tensor) -> torch.Tensor:
    return x.cummax(1).values


def _rising(draw: Draw, rows: int, cols: int) -> Inputs:
    return (draw(rows, cols) + torch.linspace(0, 10, cols),)


def _row_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (draw(4, 512),),
        RAGGED: (draw(3, 77),),
        NEGATIVE: (draw(2, 300) - 20,),
        FAR_DOWN: (far_down(draw, 2, 300),),
        "a falling row": (draw(1, 600) - torch.arange(600),),
        "long, rising rows": _rising(draw, 6, 1000),
    }


def _maxima_not_joined(x: torch.Tensor) -> Iterator[torch.Tensor]:
    for span in _SPANS:
        yield torch.cat([_running_max(part) for part in x.split(span, 1)], 1)


def _compact(x: torch.Tensor) -> torch.Tensor:
    return x.clamp(min=0)[(x <= 0).int().argsort(stable=True)]


def _compact_cases(draw: Draw) -> dict[str, Inputs]:
    return {
        ROUND: (draw(2048),),
        RAGGED: (draw(77),),
        "all positive": (draw(1100).abs() + 1,),
        "none positive": (-draw(100).abs(),),
        "many zeros": (draw(300).clamp(min=0),),
        _BLOCKS: (draw(9001),),
    }


def _zeros_kept(x: torch.Tensor) -> Iterator[torch.Tensor]:
    yield x.clamp(min=0)[(x < 0).int().argsort(stable=True)]


def _compacted_apart(x: torch.Tensor) -> Iterator[torch.Tensor]:
    return (torch.cat([_compact(part) for part in x.split(span)]) for span in _SPANS)


def _filter(x: torch.Tensor, weights: torch.Tensor) -> torch.Tensor:
    out = x.new_zeros(len(x) - _TAPS + 1)
    for j in range(_TAPS):
        out += weights[j] * x[j : j + len(out)]
    return out


def _filter_cases(draw: Draw) -> dict[str, Inputs]:
    outputs = {ROUND: 512, RAGGED: 301, "one output": 1, _BLOCKS: 5001}
    return {label: (draw(n + _TAPS - 1), draw(_TAPS)) for label, n in outputs.items()}


def _halo_of_zeros(x: torch.Tensor, weights: torch.Tensor) -> Iterator[torch.Tensor]:
    for span in _SPANS:
        parts = [_filter(padded(part, span + _TAPS - 1), weights) for part in x.split(span)]
        yield torch.cat(parts)[: len(x) - _TAPS + 1]


TASKS = [
    KernelTask(
        "cuda_count_labels",
        _count_labels,
        _label_cases,
        lambda draw: (_labels(draw, 2**24),),
        [at_most_atomics(10_000), at_most_sectors(8000)],
        mistakes=[
            Mistake(
                "unlabelled items counted",
                "A label of -1 is counted in class 0. It belongs in no class.",
                lambda labels: [_count_labels(labels.clamp(min=0))],
            ),
        ],
        language="CUDA",
        probes=_label_probes,
    ),
    KernelTask(
        "cuda_running_max",
        _running_max,
        _row_cases,
        lambda draw: (draw(4096, 4096),),
        [at_most_sectors(2000), at_most_passes(2400)],
        mistakes=[
            Mistake(
                "pieces not joined",
                "The maximum starts afresh at each warp or tile. Bring in that of all before it.",
                _maxima_not_joined,
            ),
            Mistake(
                "wrong starting maximum",
                "A zero gets into the maximum, so no result is negative. Start below every value.",
                lambda x: [_running_max(x).clamp(min=0)],
            ),
        ],
        language="CUDA",
        probes=probes.rows(_rising, longest=9001, most=probes.VOCABULARY),
    ),
    KernelTask(
        "cuda_compact",
        _compact,
        _compact_cases,
        lambda draw: (draw(2**22),),
        [at_most_atomics(0), at_most_sectors(10_000)],
        mistakes=[
            Mistake("zeros kept", "Zero is not positive, and takes no place.", _zeros_kept),
            Mistake(
                "pieces not joined",
                "Each block packs its values at its own start. They belong right after those "
                "that the earlier blocks keep.",
                _compacted_apart,
            ),
        ],
        language="CUDA",
        probes=probes.of(
            probes.alike(1),
            {"one value": (1,), "just over a block": (1025,), "a long vector": (probes.MANY,)},
        ),
    ),
    KernelTask(
        "cuda_filter",
        _filter,
        _filter_cases,
        lambda draw: (draw(2**24), draw(_TAPS)),
        [at_most_sectors(2200)],
        mistakes=[
            Mistake(
                "weights reversed",
                "weights[0] goes with x[i], and weights[16] with x[i + 16].",
                lambda x, weights: [_filter(x, weights.flip(0))],
            ),
            Mistake(
                "halo not loaded",
                "The last 16 outputs of each block see zeros where the next block's inputs are.",
                _halo_of_zeros,
            ),
        ],
        language="CUDA",
        probes=probes.vectors(lambda draw, n: (draw(n + _TAPS - 1), draw(_TAPS))),
    ),
]
