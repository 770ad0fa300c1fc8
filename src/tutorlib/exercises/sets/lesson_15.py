import torch
from torch import Tensor
from torch.nn.functional import silu

from tutorlib.exercises.budgets import COALESCED, at_most_bytes
from tutorlib.exercises.kernel_tasks import KernelTask
from tutorlib.exercises.mistakes import Mistake
from tutorlib.exercises.sets import probes, system_estimates
from tutorlib.exercises.sets.shapes import RAGGED, ROUND, SEVERAL, VECTOR, vectors

_N, _D = 267, 32


def _gate(gate: Tensor, up: Tensor) -> Tensor:
    return silu(gate) * up


def _rotary(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    first, second = x.chunk(2, 1)
    return x * cos + torch.cat([-second, first], 1) * sin


def _halves(x: Tensor, left: float, right: float) -> Tensor:
    return x * torch.tensor([left, right]).repeat_interleave(x.shape[1] // 2)


TASKS = [
    system_estimates.amdahl,
    KernelTask(
        "gate",
        _gate,
        vectors(2),
        lambda draw: draw.several(2, 2**24),
        [at_most_bytes(3 * 4 * VECTOR), COALESCED],
        "4 elements",
        [
            Mistake("inputs swapped", "silu applies to gate.", lambda g, up: [_gate(up, g)]),
            Mistake(
                "sigmoid in place of silu",
                "silu(x) is x times the sigmoid of x.",
                lambda gate, up: [gate.sigmoid() * up],
            ),
            Mistake(
                "exp overflows",
                "Over 88.7, exp(x) is infinite, and infinity over infinity is NaN.",
                lambda gate, up: [
                    _gate(gate, up).where(gate.float().exp() * gate.float() < torch.inf, torch.nan)
                ],
            ),
            Mistake("wrong sign in exp", "It is exp(-x).", lambda gate, up: [-_gate(-gate, up)]),
        ],
        probes=probes.vectors(probes.alike(2)),
    ),
    KernelTask(
        "rotary",
        _rotary,
        lambda draw: {
            ROUND: draw.several(3, 256, 16),
            RAGGED: draw.several(3, 37, 64),
            "one token": draw.several(3, 1, 32),
            SEVERAL: draw.several(3, _N, _D),
        },
        lambda draw: draw.several(3, 2**17, 64),
        [at_most_bytes(4 * 4 * _N * _D), COALESCED],
        "one whole row",
        [
            Mistake(
                "wrong sign",
                "The second half is negated as it moves to the left, and the first half is not.",
                lambda x, cos, sin: [
                    _rotary(x, cos, _halves(sin, *signs)) for signs in ((-1, 1), (1, -1), (-1, -1))
                ],
            ),
            Mistake(
                "halves not swapped",
                "Each half's sin multiplies the other half of x.",
                lambda x, cos, sin: [x * cos + _halves(x, -1, 1) * sin],
            ),
            Mistake(
                "left half's angles used twice",
                "Here the two halves of cos and sin may differ.",
                lambda x, *both: [_rotary(x, *(t.chunk(2, 1)[0].repeat(1, 2) for t in both))],
            ),
        ],
        probes=probes.of(
            probes.alike(3),
            {"just over a tile": (65, 16), probes.LONG: (2201, 32)},
            huge=(2**22 + 3, 64),
        ),
    ),
]
