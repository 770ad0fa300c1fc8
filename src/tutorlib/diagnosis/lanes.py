"""What a CUDA kernel's warps waste, and on which line: sectors, passes, idle lanes and atomics."""

from collections.abc import Callable, Sequence

from tutorlib.diagnosis import waste
from tutorlib.diagnosis.findings import Finding
from tutorlib.models.gpus import WARP
from tutorlib.models.warp import LINE, SECTOR
from tutorlib.tracing.line_costs import LineCost
from tutorlib.tracing.patterns import is_irregular
from tutorlib.tracing.usage import Usage

_STRIDED = 1.6  # times the least; a ragged edge or an odd start alone rarely costs more
_WORTH_SAYING = 0.2  # of all the sectors, or of all the passes
MANY_ATOMICS = 32  # for each element that they update


def _blame(
    lines: Sequence[LineCost],
    wasted: Callable[[LineCost], float],
    explain: Callable[[LineCost], tuple[str, str]],
) -> list[Finding]:
    """One finding for all that `wasted` counts, in bytes, which names the worst line."""
    if not (total := round(sum(map(wasted, lines)))):
        return []
    worst = max(lines, key=wasted)
    cause, seen = explain(worst)
    quoted = f"In {worst.kernel.__name__}, line {worst.line}: {worst.text}"
    return [Finding(cause, f"{seen}\n{quoted}", wasted=total)]


def strided(lines: Sequence[LineCost]) -> list[Finding]:
    def explain(line: LineCost) -> tuple[str, str]:
        return f"strided {'load' if line.kind == 'load' else 'store'}s", (
            f"A warp's {line.kind} of {line.array} touches {line.cost / line.requests:.3g} "
            f"sectors, where {line.least / line.requests:.3g} could hold those bytes. Let "
            "neighbouring lanes, which differ in threadIdx.x, take neighbouring addresses."
        )

    spread = [e for e in lines if e.space == "global" and e.cost >= _STRIDED * e.least]
    return _blame(spread, lambda line: SECTOR * (line.cost - line.least), explain)


def _in_shared(lines: Sequence[LineCost]) -> list[LineCost]:
    return [line for line in lines if line.space == "shared" and line.kind != "atomic"]


def conflicts(lines: Sequence[LineCost]) -> list[Finding]:
    def explain(line: LineCost) -> tuple[str, str]:
        return "bank conflicts", (
            f"A warp's {line.kind} of {line.array} takes {line.cost / line.requests:.3g} passes, "
            f"where {line.least / line.requests:.3g} would do, because its lanes want different "
            "words from one bank. Pad or swizzle the array, or change which lane takes which word."
        )

    return _blame(_in_shared(lines), lambda line: LINE * (line.cost - line.least), explain)


def divergence(lines: Sequence[LineCost]) -> list[Finding]:
    def idle(line: LineCost) -> float:
        return LINE * line.least * (1 - line.lanes / (WARP * line.requests))

    def explain(line: LineCost) -> tuple[str, str]:
        return "divergent warps", (
            f"Only {line.lanes / line.requests:.3g} of a warp's 32 lanes take part in a "
            f"{line.kind} of {line.array}, on average, and yet it takes a whole pass. Give the "
            "work to neighbouring threads, so that a warp is either full or idle."
        )

    return _blame([e for e in _in_shared(lines) if 2 * e.lanes < WARP * e.requests], idle, explain)


def many_passes(lines: Sequence[LineCost]) -> list[Finding]:
    def explain(line: LineCost) -> tuple[str, str]:
        return "too many trips to shared memory", (
            f"The {line.kind}s of {line.array} alone take {line.cost:,} passes. Keep in registers "
            "what a thread uses more than once, and what it has not finished."
        )

    return _blame(_in_shared(lines), lambda line: LINE * line.cost, explain)


def many_atomics(lines: Sequence[LineCost]) -> list[Finding]:
    def explain(line: LineCost) -> tuple[str, str]:
        return "too many atomics", (
            f"Threads update {line.array} {line.lanes:,} times, and those that want one element "
            "take turns. Combine a warp's or a block's values first, and update it once."
        )

    atomics = [line for line in lines if (line.space, line.kind) == ("global", "atomic")]
    return _blame(atomics, lambda line: SECTOR * line.lanes, explain)


def little_reuse(use: Usage) -> Finding:
    moved, needed = use.loads.sector_bytes, use.loads.distinct_bytes
    seen = (
        f"The loads of {use.name} touch {moved / needed:.3g} times its bytes. Load each "
        "element once for a whole block, and keep it in shared memory or in registers."
    )
    return Finding(
        waste.LITTLE_REUSE, seen, waste.times_map(use, use.loads, "read"), moved - needed
    )


def surplus(uses: Sequence[Usage]) -> list[Finding]:
    """As `waste.surplus`, but with one finding for an input that is read more than once."""
    found = waste.surplus([u for u in uses if u.role != "input" and not u.stores.atomic.any()])
    for use in uses:
        moved = min(use.loads.sector_bytes, use.loads.nbytes)
        if use.role == "input" and moved > use.loads.distinct_bytes:
            found.append(little_reuse(use))
    return sorted(found, key=lambda finding: -finding.wasted)


def worth_mending(lines: Sequence[LineCost], uses: Sequence[Usage]) -> list[Finding]:
    """What the warps of a kernel with no budget waste, with the likeliest to cost time first."""
    sectors = SECTOR * sum(line.cost for line in lines if line.space == "global")
    passes = LINE * sum(line.cost for line in _in_shared(lines))
    contended = any(
        use.stores.atomic.sum() > MANY_ATOMICS * use.stores.elements
        and use.stores.nbytes > _WORTH_SAYING * sum(each.loads.nbytes for each in uses)
        for use in uses
    )
    by_table = {use.name for use in uses if is_irregular(use.loads) or is_irregular(use.stores)}
    regular = [line for line in lines if line.array not in by_table]
    found = many_atomics(lines) if contended else []
    found += [f for f in strided(regular) if f.wasted > _WORTH_SAYING * sectors]
    found += [f for f in conflicts(lines) if f.wasted > _WORTH_SAYING * passes]
    found += [f for f in divergence(lines) if f.wasted > max(passes, sectors) / 2]
    return found
