"""The estimates of lessons 13 to 16 and 20: a model's memory, energy and time, and a GPU's."""

from tutorlib.exercises.estimates import Worked, estimate
from tutorlib.exercises.sets.words import share, spelled
from tutorlib.models.units import GIB, ceil_div


@estimate("GiB", billions=(7, 0.5, 1.1, 1.5, 2, 2.7, 3, 4, 8, 9, 12, 13, 20, 27, 34, 70))
def adam_bytes(billions: float) -> Worked:
    copy = billions * 1e9 * 4 / GIB
    return Worked(
        f"A model has {billions} billion weights. How many GiB do they, their gradients and "
        "Adam's averages take in fp32, before any activation?",
        4 * copy,
        [
            (copy, "weights alone", "Each has a gradient and two averages too."),
            (2 * copy, "Adam not counted", "It keeps two more numbers for each weight."),
            (3 * copy, "one number missing", "There are a gradient and two averages."),
        ],
    )


@estimate("GiB", width=(1024, 768, 1280, 2048), blocks=(24, 12, 32, 36), n=(2048, 512, 1536, 4096))
def activation_bytes(width: int, blocks: int, n: int) -> Worked:
    heads = width // 64
    each = blocks * 4 * n * 4 / GIB  # what one number a token comes to
    weights, others = heads * n * each, 16 * width * each
    kept = weights + others
    return Worked(
        f"The transformer block of lesson 13 has width {width:,} and {heads} heads, with plain "
        f"attention in fp32. How many GiB of activations do {blocks} of them keep, for 4 "
        f"sequences of {n:,} tokens? Count $P$ among them.",
        kept,
        [
            (others, "attention weights not counted", "Plain attention keeps h × n more a token."),
            (
                weights,
                "only attention weights counted",
                "The other operators keep 16 × width a token.",
            ),
            (kept / 4, "a factor of four missing", "There are 4 sequences, and 4 bytes a number."),
            (
                kept / blocks,
                "one block counted",
                f"All {blocks} keep theirs until the backward pass.",
            ),
        ],
    )


@estimate(
    "sequences", at_4=(14, 11, 17, 23), each=(1.5, 0.5, 1.25, 2.5), batch=(20, 14, 17, 26, 29)
)
def largest_batch(at_4: float, each: float, batch: int) -> Worked:
    at_8, room = at_4 + 4 * each, at_4 + (batch - 4) * each
    return Worked(
        f"A step's peak is {at_4:g} GiB with a batch of 4, and {at_8:g} GiB with a batch of 8. In "
        "both it comes as the backward pass begins. What is the largest batch that fits in "
        f"{room:g} GiB?",
        batch,
        [
            (8 * room / at_8, "all of it taken to grow", "The weights and their state do not."),
            (room / each, "the fixed part left out", "The weights and their state need room too."),
            (batch - 8, "only the extra sequences", "The first 8 are in the batch too."),
        ],
    )


@estimate("tokens", moved=(80, 28, 56, 72), a_byte=(120, 90, 150, 180), a_flop=(1, 0.5, 2, 4))
def optimizer_energy(moved: int, a_byte: int, a_flop: float) -> Worked:
    tokens = moved * a_byte / (6 * a_flop)
    return Worked(
        f"In a step, each token costs 6 FLOPs for each weight, at {a_flop:g} pJ a FLOP. The "
        f"optimiser moves {moved} bytes for each weight, at {a_byte} pJ a byte. Leave out all "
        "else. With how many tokens in a step does the optimiser take half of the energy?",
        tokens,
        [
            (2 * tokens, "half of the rest", "Half of the whole is as much as all the rest."),
            (tokens / 2, "twice the rest", "Half of the whole is as much as all the rest."),
            (6 * tokens, "one FLOP a weight", "Each token costs 6 FLOPs for each weight."),
        ],
    )


@estimate(
    "tokens",
    width=(4096, 512, 768, 1024, 1280, 1600, 2048, 2560, 3072, 3584, 5120, 6144, 7168, 8192, 12288),
)
def attention_takes_over(width: int) -> Worked:
    return Worked(
        f"The transformer block of lesson 13 has width {width:,}. At what length, in tokens, does "
        "attention itself do as many FLOPs as the rest of the block? There is no mask.",
        6 * width,
        [
            (3 * width, "multiply-adds counted", "Each weight costs two FLOPs a token."),
            (4 * width, "projections not counted", "They are part of the rest."),
            (2 * width, "feed-forward not counted", "It is the larger part of the rest."),
            (12 * width, "one matmul counted", "Attention has two."),
        ],
    )


@estimate(
    "millijoules",
    idle=(100, 60, 80),
    price=(120, 100, 150),
    gigabytes=(1, 0.4, 0.6),
    gigaflops=(200, 80, 140),
    time=(0.5, 0.8, 1.5),
)
def kernel_energy(idle: int, price: int, gigabytes: float, gigaflops: int, time: float) -> Worked:
    static, memory, compute = idle * time, price * gigabytes, gigaflops
    return Worked(
        f"A GPU idles at {idle} W, and spends {price} pJ on a byte and 1 pJ on a FLOP. A kernel "
        f"moves {gigabytes} GB and does {gigaflops} GFLOP in {time} ms. How many millijoules does "
        "it take?",
        static + memory + compute,
        [
            (
                memory + compute,
                "static energy not counted",
                "The GPU draws its idle power all the while.",
            ),
            (static + compute, "memory not counted", "Each byte has its price too."),
            (static + memory, "compute not counted", "Each FLOP has its price too."),
            (
                max(static, memory, compute),
                "largest part taken",
                "Times overlap, but energies add.",
            ),
        ],
    )


@estimate("", within=0, e1=(2, 3, 5, 8), t1=(1, 2, 4), e2=(1, 4, 6), t2=(3, 5, 7))
def edp_of_a_chain(e1: int, t1: int, e2: int, t2: int) -> Worked:
    method = "Add the energies, add the times, and only then multiply."
    return Worked(
        f"One operator takes {e1} J and {t1} s, and the next takes {e2} J and {t2} s. What is the "
        "energy-delay product (EDP) of the two together, in joule-seconds?",
        (e1 + e2) * (t1 + t2),
        [
            (e1 * t1 + e2 * t2, "EDPs added", method),
            (e1 * t1 * e2 * t2, "EDPs multiplied", method),
            ((e1 + e2) * max(t1, t2), "longest time taken", "One runs after the other."),
        ],
    )


@estimate("times", operators=range(3, 17))
def fused_edp(operators: int) -> Worked:
    return Worked(
        f"In a chain of {spelled(operators)} memory-bound operators, each reads a large tensor "
        "and writes one of the same size. You fuse them into one kernel. How many times smaller "
        "is the energy-delay product (EDP)?",
        operators**2,
        [
            (operators, "one factor counted", "The time and the energy both fall."),
            ((2 * operators) ** 2, "one trip left", "The fused kernel still reads and writes."),
            (2 * operators, "factors added", "The EDP is a product."),
        ],
    )


@estimate("times", percent=(30, 40, 50, 60, 70, 80, 90), gain=(6, 2, 3, 4, 5, 10))
def amdahl(percent: int, gain: int) -> Worked:
    part = percent / 100
    rest = 1 - part
    time = rest + part / gain
    saved = share(1 - time)
    return Worked(
        f"A chain of memory-bound operators takes {percent}% of a model's time. There are "
        f"{spelled(gain)} of them, and each reads a large tensor and writes another of the same "
        "size. You fuse the chain into a single kernel. How many times faster is the model?",
        1 / time,
        [
            (rest + part * gain, "speeds averaged", "Add up times, not speeds."),
            (
                1 / rest,
                "the part taken to vanish",
                f"It still takes {share(1 / gain)} of its time.",
            ),
            (time, "upside down", "That is the new time over the old."),
            (
                2 - time,
                "saving added",
                f"{saved.capitalize()} less time is more than {saved} more speed.",
            ),
        ],
    )


@estimate("per cent", softmax=(800, *range(300, 1550, 50)))
def narrow_head(softmax: int) -> Worked:
    def busy(cycles: float) -> float:
        return 100 * cycles / (cycles + softmax)

    matmul = 2 * 64 * 128 * 64 / 4096
    percent = busy(2 * matmul)
    return Worked(
        "In attention, one warp group does one thing at a time, and the TMA does its loading. A "
        "step takes 64 queries and 128 keys, and the tensor cores finish 4,096 FLOPs a cycle. "
        f"With $d = 64$, a step's softmax takes {softmax:,} cycles. For what percentage of the "
        "time are the tensor cores busy?",
        percent,
        [
            (busy(4 * matmul), "head size not halved", "The matmuls shrink with d."),
            (busy(matmul), "one matmul counted", "A step has two matmuls."),
            (100 - percent, "the idle share", "That is how long they wait."),
            (percent / 100, "a fraction", "Give it in per cent."),
        ],
    )


@estimate("registers", within=0, consumers=(3, 4, 5), kept=(24, 40, 48, 56, 64, 72, 80))
def consumer_registers(consumers: int, kept: int) -> Worked:
    def shared_out(registers: int, groups: int) -> int:
        return registers // (groups * 128) // 8 * 8

    left = 65_536 - 128 * kept
    return Worked(
        "An SM has 65,536 registers. They are given to whole warp groups, in multiples of 8 for "
        f"each thread. The producer's group keeps {kept} a thread. With *{spelled(consumers)}* "
        "consumers, how many registers can each of their threads have?",
        shared_out(left, consumers),
        [
            (left // (consumers * 128), "not rounded", "Registers are handed out in eights."),
            (
                shared_out(65_536, consumers),
                "producer not counted",
                f"The producer's four warps keep {kept} for each thread.",
            ),
            (shared_out(left, 2), "two consumers", "That is the share of each of two consumers."),
            (
                shared_out(65_536, consumers + 1),
                "shared equally",
                f"The producer gives up all but {kept}, for the others to have.",
            ),
        ],
    )


@estimate("per cent", jobs=(300, *range(270, 600, 20)), sms=(132, 108, 114))
def last_round(jobs: int, sms: int) -> Worked:
    rounds = ceil_div(jobs, sms)
    percent = 100 * jobs / (rounds * sms)
    most, full = spelled(rounds), spelled(rounds - 1)
    return Worked(
        f"A persistent kernel has {jobs} equal jobs for {sms} SMs. From its start to its end, for "
        "what percentage of the time does the average SM have a job?",
        percent,
        [
            (
                100 * (jobs % sms) / sms,
                "last round only",
                f"The first {full} rounds keep every SM busy.",
            ),
            (100 - percent, "the idle share", "That is how long they wait."),
            (percent / 100, "a fraction", "Give it in per cent."),
            (100, "jobs cut up", f"A job is not divided, so some SMs do {most} and some {full}."),
        ],
    )


@estimate("GB", billions=(70, 8, 13, 32, 123, 405), bits=(4, 3, 5), group=(32, 16, 64))
def packed_size(billions: int, bits: int, group: int) -> Worked:
    integers, scales = billions * bits / 8, billions * 2 / group
    return Worked(
        f"A model has {billions} billion weights. They are kept in {bits} bits, and each group of "
        f"{group} has an fp16 scale. How many GB is that?",
        integers + scales,
        [
            (integers, "scales not counted", "Each group also has two bytes of scale."),
            (8 * (integers + scales), "bits counted", "A byte has eight bits."),
            (integers + 2 * billions, "a scale for each weight", f"{group} weights share one."),
        ],
    )


@estimate(
    "rows",
    peak=(400, 120, 300, 600, 900),
    bandwidth=(2000, 1000, 1500, 3000),
    bits=(4, 2, 3, 6),
)
def full_gain(peak: int, bandwidth: int, bits: int) -> Worked:
    ridge = 1000 * peak / bandwidth
    return Worked(
        f"A card does {peak} TFLOP/s and reads {bandwidth:,} GB/s. A large weight is kept in "
        f"{bits} bits. Leave out the scales. Up to how many rows of `x` does the roofline allow "
        "the full gain over fp16?",
        ridge * bits / 16,
        [
            (
                ridge,
                "the end of all gain",
                "There fp16 catches up. The gain starts to fall sooner.",
            ),
            (ridge * bits / 8, "multiply-adds counted", "A weight costs two FLOPs for each row."),
            (
                ridge * 16 / bits,
                "ratio upside down",
                "Fewer bytes reach the ridge with fewer rows.",
            ),
        ],
    )


@estimate(
    "per cent",
    page=(256, 64, 128, 512),
    short=(20, 10, 50, 90),
    middle=(300, 140, 270),
    long=(1030, 530, 780, 1300),
)
def page_waste(page: int, short: int, middle: int, long: int) -> Worked:
    lengths = short, middle, long
    tokens, room = sum(lengths), sum(page * ceil_div(n, page) for n in lengths)
    return Worked(
        f"A cache has pages of {page} tokens. Its sequences have {short}, {middle} and {long:,} "
        "tokens. What percentage of the room in their pages holds no token?",
        100 * (1 - tokens / room),
        [
            (100 * tokens / room, "the share in use", "The question asks for the rest."),
            (100 * (room / tokens - 1), "divided by the tokens", "Divide by all of the room."),
            (
                100 * (1 - tokens / (page * ceil_div(tokens, page))),
                "a page shared by sequences",
                "Each sequence has a last page of its own.",
            ),
        ],
    )
