"""The estimates of lessons 00 to 04: bandwidth, latency, intensity, sectors and banks."""

from tutorlib.exercises.estimates import Worked, estimate
from tutorlib.exercises.sets.words import ORDINALS, spelled
from tutorlib.models import sectors, wavefronts
from tutorlib.models.units import MIB, ceil_div

_PEAKS = 300, 120, 200, 400, 650, 800  # TFLOP/s
_BANDWIDTHS = 2000, 900, 1500, 2500, 3000  # GB/s


@estimate(
    "microseconds",
    millions=(50, 20, 30, 40, 64, 80, 120, 200),
    bandwidth=(1500, 300, 600, 900, 2000, 3000),
)
def add_time(millions: int, bandwidth: int) -> Worked:
    trip = 2 * millions * 1e6 / (bandwidth * 1e3)
    return Worked(
        f"A kernel adds two fp16 vectors of {millions} million elements. An fp16 number is 2 "
        f"bytes, and the memory delivers {bandwidth:,} GB/s, where a GB is 10⁹ bytes. How many "
        "microseconds does it take?",
        3 * trip,
        [
            (2 * trip, "write not counted", "The sum has to travel to memory too."),
            (6 * trip, "wrong size of number", "An fp16 number is 2 bytes, not 4."),
            (1.5 * trip, "elements taken for bytes", "Each element is 2 bytes."),
            (trip, "one vector counted", "Two vectors are read, and one is written."),
        ],
    )


@estimate(
    "waves",
    within=0,
    millions=(10, 6, 15, 25, 40),
    elements=(1024, 512),
    threads=(256, 128),
    sms=(108, 80, 114, 132),
)
def waves(millions: int, elements: int, threads: int, sms: int) -> Worked:
    blocks = ceil_div(millions * 10**6, elements)
    at_once = sms * (2048 // threads)
    return Worked(
        f"A kernel handles {millions} million elements, {elements:,} to a block, and each block "
        f"has {threads} threads. The GPU has {sms} SMs, each with room for 2,048 threads. How "
        "many waves does the launch take, at the least?",
        ceil_div(blocks, at_once),
        [
            (blocks // at_once, "rounded down", "The blocks left over need a wave of their own."),
            (ceil_div(blocks, sms), "one block an SM", "An SM holds several blocks at a time."),
            (
                ceil_div(blocks, sms * (2048 // elements)),
                "elements taken for threads",
                f"A block handles {elements:,} elements, but has only {threads} threads.",
            ),
            (blocks, "blocks counted", "That is the whole grid. How many of them run at once?"),
        ],
    )


@estimate("rows", within=0, width=(4096, 2048, 3072), l2=(40, 36, 48, 50, 60, 72, 96))
def fits_in_l2(width: int, l2: int) -> Worked:
    row = 2 * width
    weights, room = width * row, l2 * MIB
    taken = "most" if 2 * weights > room else "some"
    return Worked(
        f"A linear layer has {width} × {width} weights. It reads a batch of rows that are "
        f"{width:,} wide, and writes as many. All are fp16, at 2 bytes a number. With an L2 of "
        f"{l2} MiB, what is the most rows that the batch can have, if weights, input and output "
        "are to fit in it together?",
        (room - weights) // (2 * row),
        [
            ((room - weights) // row, "output not counted", "Writes pass through L2 too."),
            (room // (2 * row), "weights not counted", f"The weights take {taken} of the room."),
            ((l2 * 10**6 - weights) // (2 * row), "MB taken for MiB", "A MiB is 1,048,576 bytes."),
        ],
    )


@estimate(
    "milliseconds",
    millions=(1, 2, 5),
    one_in=(4, 3, 5),
    l2=(250, 200, 280),
    dram=(650, 550, 800),
    clock=(1.75, 1.4, 2.0),
)
def chase_time(millions: int, one_in: int, l2: int, dram: int, clock: float) -> Worked:
    misses = 1 / one_in
    hits = 1 - misses
    cycles = hits * l2 + misses * dram
    pace = millions / clock  # the milliseconds that one cycle a hop comes to
    most = f"{spelled(one_in - 1).capitalize()} hops in {spelled(one_in)}"
    return Worked(
        f"One thread follows a trail for {spelled(millions)} million hops. {most} are served by "
        f"L2, in {l2} cycles. The others go to DRAM, and each takes {dram} cycles for the whole "
        f"trip. The clock runs at {clock:g} GHz. How many milliseconds does the chase take?",
        cycles * pace,
        [
            ((l2 + dram) / 2 * pace, "plain average", f"{most} stop at L2."),
            (cycles * millions, "cycles taken for time", "Divide the cycles by the clock."),
            ((misses * l2 + hits * dram) * pace, "shares swapped", f"{most} stop at L2."),
            (
                (l2 + misses * dram) * pace,
                "L2 counted twice",
                f"The {dram} cycles are the whole trip.",
            ),
        ],
    )


@estimate(
    "GB/s",
    card=((132, 3000), (108, 2000), (80, 900)),
    latency=(400, 350, 500),
    warps=(8, 4, 6, 12),
    loads=(2, 3, 4),
    size=(4, 8),
)
def littles_law(card: tuple[int, int], latency: int, warps: int, loads: int, size: int) -> Worked:
    sms, peak = card
    allowed = sms * warps * 32 * loads * size / latency  # bytes a nanosecond are GB/s
    return Worked(
        f"A GPU has {sms} SMs, a DRAM latency of {latency} ns and a peak of {peak:,} GB/s. A "
        f"kernel keeps {warps} warps on every SM, and each thread always has {spelled(loads)} "
        f"{size}-byte loads in flight. How many GB/s does it get?",
        min(allowed, peak),
        [
            (
                allowed / loads,
                "one load a thread",
                f"Each thread has {spelled(loads)} loads in flight.",
            ),
            (allowed / 32, "warps taken for threads", "Each warp has 32 threads."),
            (allowed / sms, "one SM counted", "All the SMs load at once."),
            (peak, "peak assumed", "The peak needs enough bytes in flight. Are there enough?"),
        ],
    )


@estimate(
    "FLOPs a byte",
    formula=(
        "a * x + y",
        "(a * x + y) * x + y",
        "(a * x + y) * x + z",
        "(a * x + y) * z + w",
        "((a * x + y) * x + y) * x + z",
        "((a * x + y) * x + z) * x + w",
    ),
    size=(2, 4, 8),
)
def intensity(formula: str, size: int) -> Worked:
    flops = formula.count("*") + formula.count("+")
    reads = len(set(formula) & set("xyzw"))
    moved = (reads + 1) * size
    kind = f"fp{8 * size}"
    return Worked(
        f"One kernel computes `{formula}`, where `a` is a number and the other letters are long "
        f"{kind} vectors. What is its intensity, in FLOPs a byte?",
        flops / moved,
        [
            (
                flops / (moved - size),
                "write not counted",
                f"The result is written, which is a {ORDINALS[reads + 1]} trip.",
            ),
            (
                flops / 2 / moved,
                "FLOPs or bytes miscounted",
                f"A multiply-add is 2 FLOPs, and {kind} is {size} bytes.",
            ),
            (flops / (reads + 1), "elements taken for bytes", f"Each element is {size} bytes."),
            (
                flops / (moved + size),
                "the number a counted",
                "a is one number for the whole vector.",
            ),
            (moved / flops, "ratio upside down", "Intensity is FLOPs divided by bytes."),
        ],
    )


@estimate(
    "microseconds",
    peak=_PEAKS,
    bandwidth=_BANDWIDTHS,
    tokens=(64, 32, 48),
    width=(8192, 4096, 6144, 12288),
)
def best_time(peak: int, bandwidth: int, tokens: int, width: int) -> Worked:
    moving = 2 * (width**2 + 2 * tokens * width) / (bandwidth * 1e3)
    computing = 2 * tokens * width**2 / (peak * 1e6)
    return Worked(
        f"A GPU has an fp16 peak of {peak} TFLOP/s and a bandwidth of {bandwidth:,} GB/s. It "
        f"multiplies {tokens} × {width} activations by {width} × {width} weights, all in fp16. "
        "What is the best possible time, in microseconds?",
        max(moving, computing),
        [
            (computing, "bytes not counted", "That is the arithmetic's time. Is it the longer?"),
            (moving + computing, "times added", "The two jobs overlap, so take the longer."),
            (moving / 2, "elements taken for bytes", "Each element is 2 bytes."),
        ],
    )


@estimate("elements", peak=_PEAKS, bandwidth=_BANDWIDTHS)
def crossover(peak: int, bandwidth: int) -> Worked:
    ridge = peak * 1e3 / bandwidth
    return Worked(
        f"A GPU has an fp16 peak of {peak} TFLOP/s and a bandwidth of {bandwidth:,} GB/s. How "
        "many elements would the vectors of a head need, $d$, for plain attention in fp16 on a "
        "long sequence to reach the ridge?",
        2 * ridge,
        [
            (ridge, "ridge given", "That is the ridge. Which d has that intensity?"),
            (3 * ridge, "matmul's formula used", "Attention's intensity is not n / 3."),
            (ridge / 2, "halved, not doubled", "d / 2 must reach the ridge."),
        ],
    )


@estimate("sectors", within=0, size=(8, 4), first=(2, 1, 3, 5, 7), stride=(3, 2, 5, 6, 7))
def count_sectors(size: int, first: int, stride: int) -> Worked:
    elements = [first + stride * lane for lane in range(32)]
    half = size // 2
    return Worked(
        f"An array of {size}-byte numbers starts at address 0. Lane $i$ of a warp loads element "
        f"${first} + {stride}i$. How many sectors does the request touch?",
        sectors([size * element for element in elements], size),
        [
            (
                sectors([size * lane for lane in range(32)], size),
                "gaps not counted",
                "The bytes between the lanes' elements are moved too.",
            ),
            (32, "a sector for each lane", "Lanes are under 32 bytes apart, so some share one."),
            (
                len({size * element // 128 for element in elements}),
                "lines counted",
                "Those are 128-byte lines. A sector is 32 bytes.",
            ),
            (
                sectors([half * element for element in elements], half),
                "wrong size of number",
                f"Each element is {size} bytes, not {half}.",
            ),
        ],
    )


@estimate("wavefronts", within=0, columns=(32, 64, 96, 128), padding=(8, 2, 4, 6, 12, 16))
def count_passes(columns: int, padding: int) -> Worked:
    stride = columns + padding
    passes = wavefronts([4 * stride * lane for lane in range(32)])
    return Worked(
        f"A tile of floats in shared memory has {columns} columns, and each row is padded to "
        f"{stride} words. How many wavefronts does a warp need to read 32 rows of one column?",
        passes,
        [
            (1, "any padding taken for a cure", "It works only if the stride is odd."),
            (
                32 // passes,
                "banks counted",
                "That is how many banks are used. How many lanes want each?",
            ),
            (32, "one bank assumed", f"A stride of {stride} words does not keep to one bank."),
        ],
    )
