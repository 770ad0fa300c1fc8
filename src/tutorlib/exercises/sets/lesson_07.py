import torch

from tutorlib.exercises.budgets import COALESCED, at_most_bytes, tiles_of_at_most
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import (
    NOT_ADDED_BACK,
    NOT_DIVIDED,
    NOT_SUBTRACTED,
    TILES,
    ZERO_IN_MAXIMUM,
    ZERO_PADDING,
    Mistake,
    padded,
)
from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets import kernel_estimates, probes
from tutorlib.exercises.sets.online import logsumexp_mistakes, mean_mistakes
from tutorlib.exercises.sets.shapes import (
    RAGGED,
    ROUND,
    ROW_BYTES,
    SEVERAL,
    SPARE,
    VECTOR,
    score_rows,
)

_SHORT_TILES = tiles_of_at_most(256, "x", axis=1)


def _logsumexp(x: torch.Tensor) -> torch.Tensor:
    return x.logsumexp(1)


def _rising(draw: Draw, rows: int, cols: int) -> torch.Tensor:
    """So that the end of a row counts the most."""
    return draw(rows, cols) + torch.linspace(0, 4, cols)


def _softplus(x: torch.Tensor) -> torch.Tensor:
    return torch.logaddexp(x, torch.zeros_like(x))


def _softplus_cases(draw: Draw) -> dict[str, Inputs]:
    cases = {
        ROUND: draw(2048),
        RAGGED: draw(37),
        "values up to 80": torch.linspace(-80, 80, 161) + draw(161) / 100,
        "values from -300 to 300": torch.linspace(-300, 300, 101) + draw(101) / 100,
        SEVERAL: draw(VECTOR),
    }
    return {label: (x.half(),) for label, x in cases.items()}


def _softplus_probes(draw: Draw) -> dict[str, Inputs]:
    every = torch.arange(2**16).short().view(torch.float16)
    sizes = probes.vectors(lambda draw, n: (draw(n).half(),))(draw)
    return {"every fp16 number from -300 to 300": (every[every.abs() <= 300],)} | sizes


def _weighted_mean(x: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (x.softmax(1) * v).sum(1)


def _mean_cases(draw: Draw) -> dict[str, Inputs]:
    return {label: (x, draw(*x.shape) + 2) for label, x in score_rows(draw).items()}


def _mean_shifted(x: torch.Tensor, v: torch.Tensor, by: torch.Tensor | float) -> torch.Tensor:
    p = (x - by).float().exp()
    return (p * v).sum(1) / p.sum(1)


TASKS = [
    kernel_estimates.rescale,
    KernelTask(
        "logsumexp",
        _logsumexp,
        lambda draw: {label: (x,) for label, x in score_rows(draw).items()},
        lambda draw: (draw(4096, 4096),),
        [at_most_bytes(ROW_BYTES + SPARE), COALESCED, _SHORT_TILES],
        "8 columns",
        logsumexp_mistakes(lambda x: x),
        probes=probes.rows(lambda draw, *shape: (_rising(draw, *shape),), most=probes.VOCABULARY),
    ),
    KernelTask(
        "softplus",
        _softplus,
        _softplus_cases,
        lambda draw: (draw(2**24).half(),),
        [at_most_bytes(2 * 2 * VECTOR), COALESCED],
        "8 elements",
        [
            Mistake(
                "fp16 overflows",
                "It breaks from 11.09 up, which is where exp no longer fits in fp16.",
                lambda x: [x.exp().half().double().log1p()],
            ),
            Mistake(
                NOT_SUBTRACTED[0],
                "It breaks from 88.7 up, where exp overflows even fp32. Softplus is the "
                "log-sum-exp of two numbers.",
                lambda x: [x.float().exp().log1p()],
            ),
            Mistake(*NOT_ADDED_BACK, lambda x: [_softplus(x) - x.clamp(min=0)]),
        ],
        probes=_softplus_probes,
    ),
    KernelTask(
        "weighted_mean",
        _weighted_mean,
        _mean_cases,
        lambda draw: draw.several(2, 4096, 4096),
        [at_most_bytes(2 * ROW_BYTES + SPARE), COALESCED, _SHORT_TILES],
        "8 columns",
        [
            *mean_mistakes(lambda x, v: (x, v[..., None])),
            Mistake(
                *ZERO_PADDING,
                lambda x, v: (_weighted_mean(padded(x, tile), padded(v, tile)) for tile in TILES),
            ),
            Mistake(*NOT_SUBTRACTED, lambda x, v: [_mean_shifted(x, v, 0.0)]),
            Mistake(
                *ZERO_IN_MAXIMUM, lambda x, v: [_mean_shifted(x, v, x.amax(1, True).clamp(min=0))]
            ),
            Mistake(*NOT_DIVIDED, lambda x, v: [((x - x.amax(1, True)).exp() * v).sum(1)]),
        ],
        probes=probes.rows(
            lambda draw, *shape: (_rising(draw, *shape), draw(*shape) + 2), most=probes.VOCABULARY
        ),
    ),
]
