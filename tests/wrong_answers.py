"""Plausible wrong kernels: (exercise, the cause to be named, edits to its solution)."""

INF = '-float("inf")'
NO_MAX = "maximum not subtracted"
TAIL, PADDING = "no tail mask", "wrong padding value"
EDGE, RACE = "the edge is not covered", "two programs write one element"
ACC, SUM = "accumulator not rescaled", "running sum not rescaled"

TWO_LAUNCHES = (
    "    return out\n",
    """    copy = torch.empty_like(out)
    copy_kernel[(triton.cdiv(out.numel(), 1024),)](out, copy, out.numel())
    return copy


@triton.jit
def copy_kernel(from_ptr, to_ptr, n):
    offs = tl.program_id(0) * 1024 + tl.arange(0, 1024)
    tl.store(to_ptr + offs, tl.load(from_ptr + offs, mask=offs < n), mask=offs < n)
""",
)
KEEP_SCORES = [
    ("out_ptr, n, scale,", "out_ptr, s_ptr, n, scale,"),
    ("out, n, d**-0.5", "out, q.new_empty(n, n), n, d**-0.5"),
    (
        "        new_top =",
        """        tile, both = s_ptr + offs_m * n + offs_n[None, :], (offs_m < n) & (offs_n < n)
        tl.store(tile, scores, mask=both)
        scores = tl.load(tile, mask=both, other=-float("inf"))
        new_top =""",
    ),
]
FROZEN_MAX = [("tl.maximum(top, tl.max(scores, axis=1))", "tl.zeros((BLOCK_M,), tl.float32)")]
NO_SCALE = [(" * scale", "")]
NO_RESCALE = [("acc * rescale[:, None]", "acc")]
UNMASKED_KEYS = [("mask=offs_n[:, None] < n, other=0.0", "")]
DROPPED_SLAB = [("range(0, K,", "range(0, K - 15,")]

WRONG = [
    ("blend", TAIL, [(", mask=mask", "")]),
    ("blend", "tail mask off by one", [("offs < n", "offs <= n")]),
    ("blend", "weights swapped", [("w * x + (1 - w) * y", "w * y + (1 - w) * x")]),
    ("blend", "input read twice", [("(1 - w)", "(1 - tl.load(w_ptr + offs, mask=mask))")]),
    ("blend", RACE, [("tl.program_id(0) * BLOCK", "tl.program_id(0) * (BLOCK // 2)"),
                     ("len(x), block)", "len(x), block // 2)")]),
    ("blend", "input overwritten", [("torch.empty_like(x)", "x")]),
    ("cubic", TAIL, [(", mask=offs < n", "")]),
    ("cubic", "input read twice", [("* x + x", "* x + tl.load(x_ptr + offs, mask=offs < n)")]),
    ("cubic", "intermediate written to memory", [TWO_LAUNCHES]),
    ("cubic", EDGE, [("triton.cdiv(len(x), block)", "max(len(x) // block, 1)")]),
    ("add_bias", TAIL, [("(offs_m < M) & (offs_n < N)", "offs_m < M")]),
    ("add_bias", "strides ignored", [("stride_m + offs_n * stride_n", "N + offs_n")]),
    ("add_bias", "bias along the wrong axis", [("offs_n, mask=offs_n < N", "offs_m, offs_m < M")]),
    ("add_bias", "too little reuse", [("block_m=32, block_n=32", "block_m=1, block_n=256")]),
    ("transpose", TAIL, [(", mask=mask", "")]),
    ("transpose", TAIL, [(", mask=mask", ""), ("=32", "=128")]),
    ("transpose", "copied, not transposed", [("offs_n * M + offs_m", "offs_m * N + offs_n")]),
    ("transpose", "strided stores", [("block_m=32, block_n=32", "block_m=1, block_n=256")]),
    ("transpose", "strided loads", [("block_m=32, block_n=32", "block_m=256, block_n=2")]),
    ("transpose", EDGE, [("triton.cdiv(M, block_m)", "max(M // block_m, 1)")]),
    ("transpose", "wrong shape", [("new_empty(N, M)", "new_empty(M, N)")]),
    ("row_range", PADDING, [(f"tl.where(offs < N, x, {INF})", "x")]),
    ("row_range", PADDING, [('tl.where(offs < N, x, float("inf"))', "x"),
                            ("mask=offs < N)", f"mask=offs < N, other={INF})")]),
    ("row_range", "row read twice", [('tl.where(offs < N, x, float("inf"))',
                                      'tl.load(x_ptr + row * N + offs, offs < N, float("inf"))')]),
    ("row_range", "only the last tile counts", [("maximum(high, ", f"maximum({INF}, "),
                                                ("minimum(low, ", 'minimum(float("inf"), ')]),
    ("row_range", "tile too large", [("BLOCK=block", "BLOCK=triton.next_power_of_2(N)")]),
    ("row_sums", "strided loads", [("block_m=16", "block_m=2")]),
    ("row_sums", "strides ignored", [("stride_m + cols * stride_n", "N + cols")]),
    ("row_sums", TAIL, [("(rows[:, None] < M) & (cols < N)", "cols < N")]),
    ("row_sums", "only the last tile counts", [("acc +=", "acc =")]),
    ("softmax", TAIL, [(f", mask=offs < n, other={INF}", "")]),
    ("softmax", TAIL, [("axis=0), mask=offs < n", "axis=0)")]),
    ("softmax", PADDING, [(INF, "0.0")]),
    ("softmax", PADDING, [(f", other={INF}", "")]),
    ("softmax", NO_MAX, [(" - tl.max(x, axis=0)", "")]),
    ("softmax", f"{PADDING} or starting maximum",
     [(INF, "0.0"), ("p = tl.exp(x - tl.max(x, axis=0))",
                     "p = tl.where(offs < n, tl.exp(x - tl.max(x, axis=0)), 0.0)")]),
    ("softmax", "not divided by the sum", [(" / tl.sum(p, axis=0)", "")]),
    ("softmax", "row read twice",
     [("tl.exp(x - ", f"tl.exp(tl.load(x_ptr + start + offs, offs < n, {INF}) - ")]),
    ("softmax", "intermediate written to memory", [TWO_LAUNCHES]),
    ("rms_norm", "masked lanes counted in the mean", [("/ n +", "/ BLOCK +")]),
    ("rms_norm", "1e-6 forgotten", [(" + 1e-6", "")]),
    ("rms_norm", "row read twice",
     [("x * factor", "tl.load(x_ptr + start + offs, offs < n) * factor")]),
    ("padded_softmax", "masked loads not skipped", [("tl.cdiv(length, 16) * 16", "n")]),
    ("padded_softmax", "zeros not stored", [("mask=offs < n", "mask=offs < length")]),
    ("padded_softmax", PADDING, [(INF, "0.0")]),
    ("padded_softmax", "lengths ignored", [("tl.load(lengths_ptr + row)", "n")]),
    ("padded_softmax", NO_MAX, [(" - tl.max(x, axis=0)", "")]),
    ("logsumexp", SUM, [(" * tl.exp(top - new_top)", "")]),
    ("logsumexp", PADDING, [(f"other={INF}", "other=0.0")]),
    ("logsumexp", NO_MAX, [("tl.maximum(top, tl.max(x, axis=0))", "0.0")]),
    ("logsumexp", f"{PADDING} or starting maximum", [(f"= {INF}, 0.0", "= 0.0, 0.0")]),
    ("logsumexp", "maximum not added back", [("top + tl.log", "tl.log")]),
    ("logsumexp", "tile too large", [("block=256", "block=1024")]),
    ("softplus", NO_MAX, [("top + tl.log(1 + tl.exp(-tl.abs(x)))", "tl.log(1 + tl.exp(x))")]),
    ("softplus", "fp16 overflows", [("top + tl.log(1 + tl.exp(-tl.abs(x)))",
                                     "tl.log(1 + tl.exp(x).to(tl.float16).to(tl.float32))")]),
    ("softplus", "maximum not added back", [("top + tl.log", "tl.log")]),
    ("weighted_mean", ACC, [("acc * rescale", "acc")]),
    ("weighted_mean", SUM, [("total * rescale", "total")]),
    ("weighted_mean", ACC, [(" * rescale", "")]),
    ("weighted_mean", PADDING, [(f"other={INF}", "other=0.0")]),
    ("weighted_mean", NO_MAX, [("tl.maximum(top, tl.max(x, axis=0))", "0.0")]),
    ("matmul", TAIL, [(" & (across < K)", ""), ("(down < K) & ", "")]),
    ("matmul", "accumulator overwritten", [("acc +=", "acc =")]),
    ("matmul", "last slab dropped", DROPPED_SLAB),
    ("matmul", "too little reuse", [("block=64, block_k=16", "block=8, block_k=128")]),
    ("matmul", "strided loads", [("block_k=16", "block_k=1"),
                                 ('tl.dot(a, b, input_precision="ieee")', "a * b")]),
    ("linear_relu", "ReLU forgotten", [("N), 0.0)", f"N), {INF})")]),
    ("linear_relu", "weights not transposed", [("offs_n * K + down", "down * N + offs_n")]),
    ("linear_relu", "ReLU inside the loop", [('acc += tl.dot(x, w, input_precision="ieee")',
                                              "acc = tl.maximum(acc + tl.dot(x, w), 0.0)")]),
    ("linear_relu", "intermediate written to memory", [TWO_LAUNCHES]),
    ("gram", "too little reuse", [("block=64", "block=16")]),
    ("gram", "unfinished result kept in memory", [("    tl.store(", "        tl.store(")]),
    ("gram", "accumulator overwritten", [("acc +=", "acc =")]),
    ("gram", "last slab dropped", DROPPED_SLAB),
    ("scores", "scale forgotten", NO_SCALE),
    ("scores", "scale applied twice, or 1 / d used", [("d**-0.5", "1 / d")]),
    ("scores", TAIL, UNMASKED_KEYS),
    ("scores", "too little reuse", [("block_m=32, block_n=32", "block_m=4, block_n=256")]),
    ("score_logsumexp", "scale forgotten", NO_SCALE),
    ("score_logsumexp", SUM, [(" * tl.exp(top - new_top)", "")]),
    ("score_logsumexp", PADDING, [(f"scores, {INF}", "scores, 0.0")]),
    ("score_logsumexp", NO_MAX, FROZEN_MAX),
    ("score_logsumexp", "scores written to memory", KEEP_SCORES),
    ("attention", TAIL, UNMASKED_KEYS),
    ("attention", "scale forgotten", NO_SCALE),
    ("attention", ACC, NO_RESCALE),
    ("attention", ACC, [*NO_RESCALE, ("=32", "=256")]),
    ("attention", SUM, [("total * rescale", "total")]),
    ("attention", PADDING, [(f"scores, {INF}", "scores, 0.0")]),
    ("attention", PADDING, [(f"scores, {INF}", "scores, 0.0"), ("=32", "=128")]),
    ("attention", NO_MAX, FROZEN_MAX),
    ("attention", "not divided by the sum", [(" / total[:, None]", "")]),
    ("attention", "exp2 without its factor", [("tl.exp(", "tl.exp2(")]),
    ("attention", "scores written to memory", KEEP_SCORES),
    ("attention", "too little reuse", [("block_m=32, block_n=32", "block_m=4, block_n=256")]),
    ("attention", "tile too large", [("block_n=32", "block_n=512")]),
    ("causal_attention", "causal mask off by one", [("<= offs_m", "< offs_m")]),
    ("causal_attention", "causal mask off by one", [("<= offs_m", "< offs_m"), (INF, "-1e9")]),
    ("causal_attention", "causal mask off by one", [("<= offs_m", "<= offs_m + 1")]),
    ("causal_attention", "masked tiles not skipped", [("0, stop", "0, n")]),
    ("causal_attention", "masked tiles not skipped", [("0, stop", "0, n"), ("=32", "=128")]),
    ("causal_attention", "no causal mask", [("0, stop", "0, n"), ("<= offs_m", "< n")]),
    ("causal_attention", PADDING, [(f"scores, {INF}", "scores, 0.0")]),
    ("causal_attention", ACC, NO_RESCALE),
    ("causal_attention", "scale forgotten", NO_SCALE),
    ("causal_attention", NO_MAX, FROZEN_MAX),
    ("causal_attention", "scores written to memory", KEEP_SCORES),
    ("window_attention", "window off by one", [("behind < 50", "behind <= 50")]),
    ("window_attention", "masked tiles not skipped", [("first, stop", "0, stop")]),
    ("window_attention", "a first tile that is wholly masked",
     [("-1e30", INF), ("block_m=32", "block_m=64")]),
    ("window_attention", "no window", [(" & (behind < 50)", ""), ("first, stop", "0, stop")]),
    ("window_attention", ACC, NO_RESCALE),
]  # fmt: skip
