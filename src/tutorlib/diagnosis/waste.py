"""Bytes that a kernel asks for and does not need, sorted by the habit behind them."""

from collections.abc import Iterator, Sequence

import numpy as np

from tutorlib.diagnosis.findings import BAD, BLANK, FINE, WORSE, Finding, Map, shape_text
from tutorlib.models.warp import SECTOR
from tutorlib.tracing.touches import Touches, distinct, paired, places_of, sector_use
from tutorlib.tracing.usage import Usage

LITTLE_REUSE = "too little reuse"
LEFT_TO_PYTORCH = "work left to PyTorch"
_AGAIN = {1: "twice in part", 2: "twice", 3: "twice or more"}
_WELL_USED = 0.6  # of its sectors; a ragged edge or an odd start alone rarely costs more


def times_map(use: Usage, touches: Touches, verb: str) -> Map:
    times = touches.times(use.tensor)
    most = int(times.max(initial=0))
    fewest = int(times.min(initial=most, where=times > 2))
    often = f"{verb} {most:,} times" if fewest == most else f"{verb} {fewest:,} to {most:,} times"
    key = {BLANK: f"not {verb}", FINE: f"{verb} once", BAD: f"{verb} twice", WORSE: often}
    return Map(f"How often each element of {use.name} is {verb}", times.clip(max=WORSE), key)


def _how_often(touches: Touches) -> str:
    times = touches.nbytes / touches.distinct_bytes
    return {1.0: "once", 2.0: "twice"}.get(times, f"{times:.3g} times")


def _read_often(use: Usage, cause: str, why: str, wasted: int) -> Finding:
    seen = f"{use.name} is read {_how_often(use.loads)}{why}"
    return Finding(cause, seen, times_map(use, use.loads, "read"), wasted)


def read_again(use: Usage, wasted: int, *, by_one_program: bool) -> Finding:
    thing = "row" if use.tensor.ndim > 1 else "input"
    often = _AGAIN[min(round(use.loads.nbytes / use.loads.distinct_bytes), 3)]
    why = (
        ": a program loads again what it had already. Load it once, and keep the tile."
        if by_one_program
        else ": one launch after another loads it. Do their work in one kernel."
    )
    return _read_often(use, f"{thing} read {often}", why, wasted)


def little_reuse(use: Usage, wasted: int) -> Finding:
    why = ", by different programs. A larger tile gets more work out of each number that it loads."
    return _read_often(use, LITTLE_REUSE, why, wasted)


def _re_reads(use: Usage) -> Iterator[Finding]:
    loads = use.loads
    by_launch = distinct(paired(loads.launch, loads.places)) * loads.width
    by_program = distinct(paired(loads.program, loads.places)) * loads.width
    by_access = distinct(paired(loads.access, loads.places)) * loads.width
    in_program, in_launches = by_access - by_program, by_launch - loads.distinct_bytes
    if loads.nbytes > by_access:
        why = (
            ": many lanes of one load want the same element. A mask or offsets with an axis "
            "that the tensor lacks will do that. Load a thinner tile, and let it broadcast."
        )
        yield _read_often(use, "one element in many lanes", why, loads.nbytes - by_access)
    if in_program or in_launches:
        yield read_again(use, in_program + in_launches, by_one_program=in_program >= in_launches)
    if by_program > by_launch:
        yield little_reuse(use, by_program - by_launch)


def stored_for_nothing(use: Usage) -> Finding:
    shape = shape_text(tuple(use.tensor.shape))
    marks = np.where(use.stores.times(use.tensor), WORSE, BLANK)
    key = {BLANK: "not written", WORSE: "written, and no part of the result"}
    picture = Map(f"What is stored in {use.name}", marks, key)
    if use.role == "unread":
        seen = f"{use.name} ({shape}) is stored, and is neither read nor returned."
        return Finding("stores that nobody reads", seen, picture, use.asked)
    seen = (
        f"{use.name} ({shape}) is stored only to be read back, which costs {use.asked:,} bytes. "
        "Use those values in the kernel that makes them, while they are in registers."
    )
    return Finding("intermediate written to memory", seen, picture, use.asked)


def revisited_output(use: Usage) -> Finding:
    read_back = ""
    if use.loads.nbytes:
        read_back = f", and {use.loads.nbytes:,} bytes of it are read back"
    seen = (
        f"The result, {use.name}, is written {_how_often(use.stores)}{read_back}. Keep it in "
        "registers until it is finished, and store it once."
    )
    picture = times_map(use, use.stores, "written")
    return Finding("unfinished result kept in memory", seen, picture, use.asked - use.needed)


def scattered(use: Usage, touches: Touches) -> Finding:
    """Poor use of sectors, with a picture of one typical access."""
    verb = "load" if touches is use.loads else "store"
    share = sector_use([touches])
    mine = touches.places[touches.access == touches.access[touches.access.size // 3]]
    places = places_of(use.tensor)
    marks = np.select(
        [np.isin(places, mine), np.isin(places // SECTOR, mine // SECTOR)], [WORSE, BAD], BLANK
    )
    key = {BLANK: "not moved", WORSE: "asked for", BAD: "moved with it, and not used"}
    return Finding(
        f"strided {verb}s",
        f"The {verb}s of {use.name} use {share:.0%} of the bytes in the sectors that "
        f"they touch. Its strides are {use.tensor.stride()}: make the tile longer along the axis "
        f"of {use.name} whose stride is 1, so that its lanes are neighbours in memory.",
        Map(f"The sectors that one {verb} of {use.name} touches", marks, key),
        touches.sector_bytes - touches.nbytes,
    )


def surplus(uses: Sequence[Usage]) -> list[Finding]:
    """Every reason that more bytes are asked for than needed, the most costly first."""
    found: list[Finding] = []
    for use in uses:
        if use.role in ("temporary", "unread"):
            found.append(stored_for_nothing(use))
        elif use.role == "output" and use.asked > use.needed:
            found.append(revisited_output(use))
        elif use.loads.nbytes > use.loads.distinct_bytes:
            found += _re_reads(use)
    return sorted(found, key=lambda finding: -finding.wasted)


def strided(uses: Sequence[Usage], *, under: float = _WELL_USED) -> list[Finding]:
    """The loads and stores that use less than this share of their sectors, worst first."""
    found = [
        scattered(use, touches)
        for use in uses
        for touches in (use.loads, use.stores)
        if (sector_use([touches]) or 1.0) < under
    ]
    return sorted(found, key=lambda finding: -finding.wasted)
