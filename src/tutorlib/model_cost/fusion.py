"""Which operators could share a kernel, and the bytes that would then stay on the chip."""

from collections import defaultdict
from dataclasses import replace

from tutorlib.model_cost.steps import Program, Step, Value


class _Flow:
    """Who writes each value, and who reads it."""

    def __init__(self, program: Program) -> None:
        self.kept = program.kept
        self.writer = {value: step for step in program.steps for value in step.writes}
        self.readers: dict[Value, list[Step]] = defaultdict(list)
        for step in program.steps:
            for value in step.reads:
                self.readers[value].append(step)

    def followers(self, step: Step) -> list[Step]:
        return [reader for value in step.writes for reader in self.readers[value]]

    def leads_to_a_matmul(self, step: Step) -> bool:
        """Whether nothing but element-wise steps lie between this one and a matmul."""
        after = self.followers(step)
        while len(after) == 1 and after[0].role == "pointwise":
            after = self.followers(after[0])
        return len(after) == 1 and after[0].kind == "matmul"

    def leads_to_a_norm(self, step: Step, within: int = 3) -> bool:
        """Whether a norm, or the sum of one that is written out, is a few element-wise steps on."""
        for after in self.followers(step):
            if after.role == "row" and after.kind in ("norm", "reduction"):
                return True
            if after.role == "pointwise" and within > 1 and self.leads_to_a_norm(after, within - 1):
                return True
        return False


def _can_join(step: Step, value: Value, group: list[Step], flow: _Flow, on_chip: float) -> bool:
    source = flow.writer[value]
    if not all(each.role and each.fuses for each in (step, source)):
        return False
    if step.reads[value] < source.writes[value]:
        return False
    if 4 * step.row > on_chip:
        return False
    matmuls = sum(member.role == "matmul" for member in group)
    if step.role == "matmul":  # attention's second, which takes the softmax's result
        weighted = any(member.kind == "softmax" for member in group)
        return step.kind == "matmul" and matmuls == 1 and weighted
    if not matmuls:
        return True
    if step.role == "row":  # a matmul's tile holds no whole row, but the online softmax needs none
        return step.kind == "softmax" and matmuls == 1 and flow.leads_to_a_matmul(step)
    return step.elements == source.elements and not flow.leads_to_a_norm(step)


class _Groups:
    """The fused kernels so far, each known by its place in `steps`."""

    def __init__(self, flow: _Flow, on_chip: float) -> None:
        self._flow, self._on_chip = flow, on_chip
        self.steps: list[list[Step]] = []
        self.ready: dict[int, int] = {}  # when each group has the last of its inputs
        self._place: dict[Step, int] = {}
        self._read_by_others: set[int] = set()

    def _sources(self, step: Step) -> dict[Value, int]:
        """The group that writes each value which this step reads."""
        writer = self._flow.writer
        return {value: self._place[writer[value]] for value in step.reads if value in writer}

    def _open_to(self, step: Step) -> int | None:
        """The latest group that this step reads from and can join."""
        sources = self._sources(step)
        has_one_source = len(set(sources.values())) == 1
        for value, at in sorted(sources.items(), key=lambda source: -source[1]):
            # A group that another has read from cannot wait for anything that is computed later.
            if at in self._read_by_others and not has_one_source:
                continue
            if _can_join(step, value, self.steps[at], self._flow, self._on_chip):
                return at
        return None

    def add(self, kernel: list[Step], now: int) -> None:
        at = self._open_to(kernel[0]) if len(kernel) == 1 else None
        if at is None:
            at = len(self.steps)
            self.steps.append([])
        self.steps[at] += kernel
        self._place |= dict.fromkeys(kernel, at)
        awaited = {source for step in kernel for source in self._sources(step).values()} - {at}
        self._read_by_others |= awaited
        if awaited or at not in self.ready:
            self.ready[at] = now


def fuse(program: Program, on_chip: float) -> list[list[Step]]:
    """Kernels in an order that can run, with only the bytes that would still reach DRAM."""
    flow = _Flow(program)
    groups = _Groups(flow, on_chip)
    for now, kernel in enumerate(program.kernels()):
        groups.add(kernel, now)
    in_order = sorted(groups.ready, key=lambda at: groups.ready[at])
    return [_on_chip(groups.steps[at], flow) for at in in_order]


def _on_chip(group: list[Step], flow: _Flow) -> list[Step]:
    members, held, steps = set(group), dict[Value, int](), []
    for step in group:
        reads = {v: n - held.get(v, 0) for v, n in step.reads.items() if n > held.get(v, 0)}
        held |= {v: max(n, held.get(v, 0)) for v, n in (step.reads | step.writes).items()}
        writes = {
            value: size
            for value, size in step.writes.items()
            if value in flow.kept or not flow.readers[value] or {*flow.readers[value]} - members
        }
        steps.append(replace(step, reads=reads, writes=writes))
    return steps
