"""What one Hopper SM is doing, cycle by cycle, in attention's inner loop."""

from dataclasses import dataclass

from tutorlib.models.arguments import Amount, PositiveCount, checked

QUERIES, KEYS = 64, 128  # of one step
_FLOPS_A_CYCLE = 4096  # the four tensor cores of an SM, in 16 bits


@dataclass(frozen=True)
class Span:
    """`what` is "QK" or "PV" on the tensor cores, or else "start", "load" or "softmax"."""

    group: int
    what: str
    start: float
    end: float

    @property
    def is_matmul(self) -> bool:
        return self.what in ("QK", "PV")


@dataclass(frozen=True)
class Timeline:
    spans: tuple[Span, ...]

    @property
    def busy(self) -> float:
        """The share of the time in which the tensor cores work."""
        working = sum(span.end - span.start for span in self.spans if span.is_matmul)
        return working / max(span.end for span in self.spans)


def _turns(steps: int, overlap: bool, loads: float) -> list[list[str]]:
    """What a group does in one job. No other group gets the tensor cores within a turn."""
    if overlap:
        return [["start"], *[["load"], ["QK and PV"]] * steps]
    if loads:
        return [["start"], *[["load"], ["QK"], ["softmax"], ["PV"]] * steps]
    # With nothing to wait for between them, a step's second matmul runs into the next one's first.
    return [["start"], ["QK"], *[["softmax"], ["PV", "QK"]] * (steps - 1), ["softmax"], ["PV"]]


@checked
def timeline(
    softmax: Amount,
    *,
    loads: Amount = 0,
    head_dim: PositiveCount = 128,
    groups: PositiveCount = 1,
    overlap: bool = False,
    steps: PositiveCount = 400,
    jobs: PositiveCount = 1,
    start: Amount = 0,
) -> Timeline:
    """Groups of four warps share the tensor cores, each in steps of 64 queries by 128 keys.

    A step takes `loads` and `softmax` cycles of its group's own time, besides two matmuls. With
    `overlap` a group starts both matmuls, and does its softmax when the first has ended. Each of
    the `jobs` begins with `start` idle cycles, once the job before it is over.
    """
    matmul = 2 * QUERIES * KEYS * head_dim / _FLOPS_A_CYCLE
    cycles = {"start": start, "load": loads, "QK": matmul, "softmax": softmax, "PV": matmul}
    spans: list[Span] = []
    tensor_cores_free = 0.0

    def run(group: int, what: str, ready: float) -> float:
        nonlocal tensor_cores_free
        if what == "QK and PV":
            scores = run(group, "QK", ready)
            return max(run(group, "PV", scores), run(group, "softmax", scores))
        begin = max(ready, tensor_cores_free) if what in ("QK", "PV") else ready
        span = Span(group, what, begin, begin + cycles[what])
        if span.is_matmul:
            tensor_cores_free = span.end
        if cycles[what]:
            spans.append(span)
        return span.end

    clocks = [0.0] * groups
    for _ in range(jobs):
        clocks = [max(clocks)] * groups
        to_do = {group: iter(_turns(steps, overlap, loads)) for group in range(groups)}
        while to_do:
            group = min(to_do, key=lambda g: clocks[g])  # first come, first served
            if turn := next(to_do[group], None):
                for what in turn:
                    clocks[group] = run(group, what, clocks[group])
            else:
                del to_do[group]
    return Timeline(tuple(spans))
