"""Names a mistake by making it: each is a model whose output is compared with the answer's."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import torch

from tutorlib.diagnosis.agreement import errors
from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises.runs import Run

TILES = [2**power for power in range(3, 12)]

# Inputs that are built to show one mistake, which can take too many forms to be modelled.
FAR_DOWN, FAR_OUT, OFFSET = "scores far below zero", "values far from zero", "a large mean"
ANY_PADDING, SLICED, AGAIN = "NaN in the padding", "a sliced view", "the first sizes again"
FAR_APART, LATER = "scores far apart", "views that start further on in their storage"
_STAND_IN = Finding(
    "a finite stand-in for infinity",
    'Some inputs lie beyond it. Masked lanes and starting values need float("inf"), with a minus '
    "for a maximum.",
)
TRAPS = {
    FAR_DOWN: _STAND_IN,
    FAR_OUT: _STAND_IN,
    OFFSET: Finding(
        "digits lost to cancellation",
        "The mean of the squares and the square of the mean are then both huge, and fp32 loses "
        "their difference. Subtract the mean first, and square what is left.",
    ),
    ANY_PADDING: Finding(
        "padding let in",
        "Padding may hold anything, and neither multiplying by zero nor adding minus infinity "
        "hides a NaN. Mask the load, or choose with tl.where.",
    ),
    FAR_APART: Finding(
        "scores hidden too late",
        "Here later keys score far above earlier ones. A hidden score must not count in the "
        "maximum, and its exp may be infinite. So hide it first, with tl.where.",
    ),
    SLICED: Finding("strides ignored", "A view's strides can be anything. Use both as they are."),
    LATER: Finding(
        "a view's offset dropped", "Give the kernel the view, which knows where it starts."
    ),
    AGAIN: Finding(
        "state kept between calls",
        "It was right the first time. Is a buffer kept from call to call, and not cleared?",
    ),
}


@dataclass(frozen=True)
class Mistake:
    """`outputs` takes the inputs in float64, and gives what each form of the mistake would return.

    A mistake has several forms where its effect depends on the tile. One that shifts a mask is
    `blurred`: it acts in too many ways on the rows at a tile's edge for those to be compared.
    """

    cause: str
    advice: str
    outputs: Callable[..., Iterable[torch.Tensor]]
    blurred: bool = False

    def compared(self, x: torch.Tensor) -> torch.Tensor:
        if not self.blurred:
            return x
        row = torch.arange(len(x))
        return x[(row % 16 > 0) & (row % 16 < 15) & (row < len(x) - 1)]

    def explains(self, run: Run) -> bool:
        result = self.compared(_levelled(run.result))
        for output in self.outputs(*run.wide):
            if output.shape == run.result.shape:
                off = errors(result, self.compared(_levelled(output)))
                if not (off > run.tolerance).any():
                    return True
        return False


def _levelled(x: torch.Tensor) -> torch.Tensor:
    """Whether an overflow ends as NaN or as infinity depends on the order of the arithmetic."""
    return x.double().masked_fill(~x.isfinite(), torch.nan)


def blamed(mistakes: Sequence[Mistake], runs: Sequence[Run]) -> Finding | None:
    """The first mistake that gives what the answer gave on every run: the last, wrong, one too."""
    *right, wrong = runs
    too_far = errors(wrong.result, wrong.expected) > wrong.tolerance
    if wrong.label in TRAPS:  # where many mistakes end in NaN, which then tells none apart
        too_far &= wrong.result.isfinite()
    for mistake in mistakes:
        if mistake.compared(too_far).any() and all(
            mistake.explains(run) for run in (wrong, *right)
        ):
            return Finding(mistake.cause, mistake.advice)
    return None


def padded(x: torch.Tensor, tile: int, value: float = 0.0) -> torch.Tensor:
    """`x` with its rows filled up to a whole number of tiles."""
    return torch.nn.functional.pad(x, (0, -x.shape[-1] % tile), value=value)


def as_contiguous(x: torch.Tensor) -> torch.Tensor:
    """What a kernel that ignores the strides takes `x` to be."""
    return x.as_strided(x.shape, x.contiguous().stride())


STRIDES_IGNORED = (
    "strides ignored",
    "These are the values for a contiguous tensor. Pass x.stride(), and use both strides.",
)
NOT_SUBTRACTED = (
    "maximum not subtracted",
    "exp overflows on large values. Subtract each row's maximum first.",
)
ZERO_PADDING = (
    "wrong padding value",
    "The lanes past the end count as if they held 0, and exp(0) is 1. They need minus infinity.",
)
ZERO_IN_MAXIMUM = (
    "wrong padding value or starting maximum",
    "A zero gets into the maximum, so a row far below zero underflows. Masked lanes, and a running "
    "maximum at its start, need minus infinity.",
)
NOT_ADDED_BACK = (
    "maximum not added back",
    "What was subtracted inside the exponentials must be added after the log.",
)
NOT_DIVIDED = ("not divided by the sum", "The weights do not add up to one.")
