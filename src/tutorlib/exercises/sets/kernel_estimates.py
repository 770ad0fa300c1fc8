"""The estimates of lessons 06 to 12: fusion, tiling, and the kinds of attention."""

from math import exp

from tutorlib.exercises.estimates import Worked, estimate
from tutorlib.exercises.sets.words import spelled
from tutorlib.models import attention_traffic, matmul_traffic, occupancy
from tutorlib.models.units import GIB, KIB, MIB


@estimate(
    "times",
    left=("x * scale", "x.abs()", "x.exp() * scale"),
    right=("y", "y.sigmoid()", "y.tanh() * gain"),
    after=(".relu()", ".relu().sqrt()", ".square()"),
)
def fusion_gain(left: str, right: str, after: str) -> Worked:
    formula = f"({left} + {right}){after}"
    operators = sum(formula.count(sign) for sign in "*+.")
    trips = 2 * operators + 1  # the addition reads two matrices
    return Worked(
        f"Eager PyTorch runs `{formula}`, where `x` and `y` are large matrices and any other "
        "name is a number. By the bytes, how many times faster is one fused kernel?",
        trips / 3,
        [
            (trips / 2, "an input forgotten", "The fused kernel still reads both matrices."),
            (
                (trips - 1) / 2,
                f"{spelled(operators)} operators, {spelled(trips - 1)} trips",
                "One of these operators reads two matrices.",
            ),
            (
                (trips - 1) / 3,
                "a read not counted",
                "The addition reads two matrices, and writes one.",
            ),
        ],
    )


@estimate("", within=0.01, top=(3, 1, 4, 6), total=(40, 12, 25, 60, 90), rise=(2, 1, 3), gap=(1, 2))
def rescale(top: int, total: int, rise: int, gap: int) -> Worked:
    added = 1 + exp(-gap)
    return Worked(
        f"An online softmax has so far the maximum $m = {top}$ and the sum $\\ell = {total}$. The "
        f"next tile is $[{top + rise}, {top + rise - gap}]$. What is the new $\\ell$?",
        total * exp(-rise) + added,
        [
            (
                total + added,
                "sum not rescaled",
                f"The {total} was added up with {top} subtracted.",
            ),
            (
                total * exp(rise) + added,
                "factor upside down",
                "A higher maximum makes the old terms smaller.",
            ),
            (
                total + exp(rise) * added,
                "maximum not raised",
                "The new tile holds a larger value, which becomes the maximum.",
            ),
            (total * exp(-rise), "new tile not added", "That is the old sum, rescaled."),
        ],
    )


@estimate(
    "MiB",
    within=0,
    n=(2048, 1024, 3072, 4096, 8192),
    block_m=(128, 32, 64, 256),
    block_n=(64, 32, 128),
)
def matmul_loads(n: int, block_m: int, block_n: int) -> Worked:
    def loaded(rows: int, columns: int) -> float:
        return matmul_traffic(n, n, n, block_m=rows, block_n=columns).loaded / MIB

    matrix, asked = 2 * n**2 / MIB, loaded(block_m, block_n)
    square = "square tile assumed"
    return Worked(
        f"Two fp16 matrices of {n} × {n} are multiplied in tiles, with `BLOCK_M = {block_m}` and "
        f"`BLOCK_N = {block_n}`. How many MiB do the loads ask for?",
        asked,
        [
            (2 * matrix, "each input read once", "Every tile of C loads its own strips."),
            (asked / 2, "elements taken for bytes", "Each is 2 bytes."),
            (loaded(block_m, block_m), square, f"A is read once for {block_n} columns."),
            (loaded(block_n, block_n), square, f"B is read once for {block_m} rows."),
            (asked + matrix, "store counted", "Count loads."),
        ],
    )


@estimate(
    "blocks",
    within=0,
    tile=((128, 64, 4), (64, 128, 4), (128, 128, 8), (256, 64, 8)),  # rows, columns and warps
    depth=(64, 32),
    stages=(3, 4, 5),
    registers=(120, 96, 104, 128),
)
def blocks_an_sm(tile: tuple[int, int, int], depth: int, stages: int, registers: int) -> Worked:
    rows, columns, warps = tile
    stage = (rows + columns) * depth * 2
    by_registers = 65_536 // (32 * warps * registers)
    return Worked(
        f"An fp16 matmul has tiles of {rows} × {columns}, slabs {depth} deep, {stages} stages and "
        f"{warps} warps. The compiler gives each thread {registers} registers. How many of its "
        "blocks fit on an H100's SM, which has room for 64 warps, 65,536 registers and 228 KiB "
        "of shared memory?",
        occupancy("H100", warps=warps, registers=registers, shared=stages * stage).blocks,
        [
            (by_registers, "shared memory not counted", f"The registers do allow {by_registers}."),
            (228 * KIB // stage, "one stage counted", f"There are {spelled(stages)} stages."),
            (64 // warps, "only warps counted", "Registers and shared memory run out sooner."),
        ],
    )


@estimate(
    "MiB",
    within=0,
    n=(4096, 8192, 12288, 16384, 32768),
    d=(128, 64),
    block_m=(128, 64, 256),
    block_n=(64, 32, 128),
)
def attention_loads(n: int, d: int, block_m: int, block_n: int) -> Worked:
    matrix = 2 * n * d / MIB
    asked = attention_traffic(n, n, d, block_m=block_m, block_n=block_n).loaded / MIB
    return Worked(
        f"One head of tiled attention has $n = {n}$ and $d = {d}$, in fp16, with no mask. With "
        f"`block_m={block_m}` and `block_n={block_n}`, how many MiB do the kernel's loads ask for?",
        asked,
        [
            (
                3 * matrix,
                "each input read once",
                "That is DRAM's share. Every program asks for all keys.",
            ),
            (
                matrix * (1 + 2 * n / block_n),
                "wrong side of the tile",
                "block_m sets how many programs run.",
            ),
            (
                matrix * (1 + n / block_m),
                "values not counted",
                "Every program reads V as well as K.",
            ),
            (asked - matrix, "queries not counted", "Q is loaded too."),
            (asked + matrix, "store counted", "The question is about the loads alone."),
        ],
    )


@estimate(
    "GiB", layers=(24, 12, 32, 40), heads=(16, 12, 20, 32), batch=(8, 4, 6), n=(4096, 2048, 8192)
)
def kept_weights(layers: int, heads: int, batch: int, n: int) -> Worked:
    kept = layers * batch * heads * n**2 * 2 / GIB
    return Worked(
        f"A model has {layers} layers of {heads} heads, and trains on a batch of {batch} sequences "
        f"of {n:,} tokens. With plain attention in fp16, how many GiB of weights $P$ are being "
        "kept when the forward pass ends?",
        kept,
        [
            (
                kept / layers,
                "one layer counted",
                "No layer's backward pass starts until all have run forward.",
            ),
            (kept / 2, "elements counted", "An fp16 number takes two bytes."),
            (kept / batch, "batch not counted", "Every sequence has its own weights."),
            (kept / heads, "heads not counted", "Every head has its own weights."),
            (kept * 2, "scores counted too", "The backward pass needs P, and not S."),
        ],
    )


@estimate(
    "MiB", within=0, n=(8192, 2048, 4096, 6144, 12288, 16384), d=(64, 32, 128), keys=(128, 64)
)
def atomic_bytes(n: int, d: int, keys: int) -> Worked:
    dq = n * d * 4 / MIB
    added = n // keys * dq
    return Worked(
        f"In attention's backward pass, one head has $n = {n}$ and $d = {d}$, with no mask. Each "
        f"program holds {keys} keys, and takes the queries {keys // 2} at a time. How many MiB do "
        "the programs add to $dQ$ with atomics? Count each add once.",
        added,
        [
            (dq, "dQ counted once", "Every program adds to all of dQ."),
            (added / 2, "fp16 counted", "The sums are kept in fp32."),
            (added * 2, "twice too many adds", "Each tile of keys has a program, which adds once."),
        ],
    )


@estimate(
    "GiB",
    layers=(80, 28, 32, 48),
    heads=(64, 32),
    key_heads=(8, 4),
    d=(128, 64),
    batch=(4, 3, 6, 16),
    n=(32_768, 8192, 16_384),
)
def cache_size(layers: int, heads: int, key_heads: int, d: int, batch: int, n: int) -> Worked:
    cache = batch * n * layers * 2 * key_heads * d * 2 / GIB
    return Worked(
        f"A model has {layers} layers, each with {heads} query heads over {key_heads} key heads, "
        f"and $d = {d}$. How many GiB is its fp16 KV cache for {batch} sequences of {n:,} tokens?",
        cache,
        [
            (
                cache * heads / key_heads,
                "query heads counted",
                f"Only keys and values are kept, and they have {key_heads} heads.",
            ),
            (
                cache / 2,
                "a factor of two missing",
                "There are keys and values, of two bytes a number.",
            ),
            (cache / batch, "batch not counted", "Every sequence has its own cache."),
            (cache / layers, "one layer counted", "Every layer has its own keys and values."),
        ],
    )


@estimate(
    "tokens a second",
    bandwidth=(1000, 600, 2000, 3000),
    weights=(6, 3, 8, 14),
    batch=(16, 8, 24, 32),
    cache=(0.25, 0.5, 1),
)
def tokens_a_second(bandwidth: int, weights: int, batch: int, cache: float) -> Worked:
    steps = bandwidth / (weights + batch * cache)
    steps_alone = bandwidth / (weights + cache)
    return Worked(
        f"A card reads {bandwidth:,} GB/s. A model has {weights} GB of weights, and each of "
        f"{batch} conversations has a cache of {cache} GB. At best, how many tokens a second do "
        "they get in all?",
        batch * steps,
        [
            (steps, "one sequence counted", "A step gives each of them a token."),
            (batch * bandwidth / weights, "cache not counted", "Every step reads the caches too."),
            (batch * steps_alone, "one cache counted", "The sequences share weights, not caches."),
            (steps_alone, "weights read for each sequence", "One read serves the whole batch."),
        ],
    )


@estimate("tokens", within=0, d=(128, 32, 48, 64, 80, 96, 160, 192, 256), size=(2, 1))
def state_tokens(d: int, size: int) -> Worked:
    state, token = d * (d + 1) * 4, 2 * d * size
    kind = f"fp{8 * size}"
    return Worked(
        f"One head of linear attention has $d = {d}$, and keeps $H$ and $z$ in fp32. An {kind} KV "
        "cache of how many tokens takes the same number of bytes?",
        state / token,
        [
            (d * d * 4 / token, "z not counted", "The state has a vector beside its matrix."),
            (
                state / (d * size),
                "values not counted",
                "The cache holds a key and a value for each token.",
            ),
            (
                state / (2 * d * 4),
                "one type for both",
                f"The state is in fp32, and the cache in {kind}.",
            ),
        ],
    )


@estimate("FLOPs a byte", d=(128, 32, 64, 96, 192, 256), chunk=(64, 16, 32, 128))
def chunk_intensity(d: int, chunk: int) -> Worked:
    with_state, in_chunk, moved = 4 * d * d, 4 * chunk * d, 4 * d * 2  # for one token
    flops = with_state + in_chunk
    return Worked(
        f"Linear attention's `chunk_kernel`, of lesson 12, runs in fp16 with $d = {d}$ and chunks "
        f"of {chunk}. What is its intensity, in FLOPs a byte? Count only its matmuls.",
        flops / moved,
        [
            (with_state / moved, "scores not counted", "Two more matmuls work inside the chunk."),
            (in_chunk / moved, "state not counted", "Two more matmuls read and update the state."),
            (flops / 2 / moved, "multiply-adds counted", "A multiply-add is two FLOPs."),
            (flops / (4 * d), "elements counted", "An fp16 number takes two bytes."),
            (flops / (3 * d * 2), "store not counted", "The output moves too."),
        ],
    )
