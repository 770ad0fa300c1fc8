"""Answers that the interpreter gets right on a small input, and a GPU would not.

Each is a solution with a few edits. Its control has all of them but the last.
"""

import pytest
from support.solutions import solved

import tutorlib

pytestmark = [pytest.mark.usefixtures("untimed"), pytest.mark.any_triton, pytest.mark.slow]

INF = '-float("inf")'
SMALL, NO_OTHER = "right only when small", "masked lanes with no `other`"
STAND_IN, EDGE = "a finite stand-in for infinity", "the edge is not covered"


def tuned(*configs, options=""):
    listed = ", ".join(f"triton.Config({config})" for config in configs)
    return "@triton.jit", f"@triton.autotune([{listed}], key=[]{options})\n@triton.jit"


TUNED_CUBIC = [
    tuned("{'BLOCK': 1024}", "{'BLOCK': 512}"),
    (", BLOCK=block", ""),
    ("(triton.cdiv(len(x), block),)", "lambda meta: (triton.cdiv(len(x), meta['BLOCK']),)"),
]
SPLIT_SUM = [
    ("range(0, K, BLOCK_K)", "range(first, tl.minimum(first + 512, K), BLOCK_K)"),
    ("    acc = tl.zeros", "    first = tl.program_id(2) * 512\n    acc = tl.zeros"),
    ("triton.cdiv(N, block)", "triton.cdiv(N, block), triton.cdiv(K, 512)"),
    ("new_empty", "new_zeros"),
    ("tl.store", "tl.atomic_add"),
]
ADD_BY_HAND = (
    "tl.atomic_add(c_ptr + offs_m * N + offs_n, acc,",
    "at = c_ptr + offs_m * N + offs_n\n"
    "    tl.store(at, acc + tl.load(at, (offs_m < M) & (offs_n < N), 0.0),",
)
RESET = ", reset_to_zero=['c_ptr']"
MOMENTS = "tl.sum(total * total) / n - tl.sum(total) / n * tl.sum(total) / n"

FLAWS = {
    "a fixed block": ("softmax", SMALL, [("triton.next_power_of_2(n)", "4096")]),
    "no program_id": (
        "cubic",
        "two programs write one element",
        [("block=1024", "block=8192"), ("tl.program_id(0) * BLOCK + ", "")],
    ),
    "offsets of 16 bits": (
        "cubic",
        "integers too narrow",
        [("    x = tl.load", "    offs = offs.to(tl.int16)\n    x = tl.load")],
    ),
    "rows on the grid's second axis": (
        "softmax",
        "grid too large",
        [("tl.program_id(0)", "(tl.program_id(0) + tl.program_id(1))"), ("(rows,)", "(1, rows)")],
    ),
    "splits that race": ("matmul", "one program reads what another writes",
                         [*SPLIT_SUM, ADD_BY_HAND]),
    "no other in a sum": ("rms_norm", NO_OTHER, [(", other=0.0", "")]),
    "no other in a dot": ("matmul", NO_OTHER, [(", other=0.0", "")]),
    "no other for the values, whose weights are zero": (
        "attention",
        NO_OTHER,
        [("< n, other=0.0)\n        v =", "< n)\n        v ="),
         ("< n, other=0.0)\n        scores", "< n)\n        scores")],
    ),
    "a grid for one configuration": ("cubic", EDGE, [*TUNED_CUBIC, ("meta['BLOCK']", "1024")]),
    "atomics while tuning": (
        "matmul",
        "tuning runs it many times",
        [*SPLIT_SUM, tuned("{}", "{}, num_warps=8", options=RESET), (RESET, "")],
    ),
    "too many warps": (
        "cubic",
        "too many warps",
        [("BLOCK=block", "BLOCK=block, num_warps=32"), ("=32", "=64")],
    ),
    "a tile for no card": ("matmul", "tile too large", [("=64, block_k=16", "=256, block_k=256")]),
    "a loop that changes a type": ("logsumexp", "does not compile", [('"), 0.0', '"), 0')]),
    "masked lanes at -1000": ("softmax", STAND_IN, [(INF, "-1000.0")]),
    "a maximum that starts at -1e4": ("attention", STAND_IN, [(f",), {INF}", ",), -1e4")]),
    "a variance from two moments": (
        "add_norm",
        "digits lost to cancellation",
        [("tl.sum(centred * centred) / n", MOMENTS)],
    ),
    "a transposed view of a copy": (
        "transpose",
        "result not contiguous",
        [("offs_n * M + offs_m", "offs_m * out_m + offs_n * out_n"),
         ("M, N, BLOCK_M", "M, N, out_n, out_m, BLOCK_M"),
         ("out, M, N,", "out, M, N, *out.stride(),"),
         ("x.new_empty(N, M)", "x.new_empty(M, N).T")],
    ),
    "an output with no device": (
        "cubic",
        "tensor on the CPU",
        [("torch.empty_like(x)", "torch.empty(len(x), device=x.device)"),
         (", device=x.device", "")],
    ),
}  # fmt: skip


@pytest.mark.parametrize("flaw", FLAWS)
def test_it_fails_with_its_cause(flaw):
    name, cause, edits = FLAWS[flaw]
    verdict = tutorlib.check(name, solved(name, edits))
    assert (verdict.status, verdict.cause) == ("failed", cause), verdict.message


@pytest.mark.parametrize("flaw", [flaw for flaw, (*_, edits) in FLAWS.items() if len(edits) > 1])
def test_its_control_passes(flaw):
    name, _, edits = FLAWS[flaw]
    verdict = tutorlib.check(name, solved(name, edits[:-1]))
    assert verdict.passed, verdict.message


def test_a_configuration_that_no_card_can_launch_is_passed_over_as_the_tuner_would():
    edits = [tuned("{'BLOCK': 1024}, num_warps=64", "{'BLOCK': 512}"), *TUNED_CUBIC[1:]]
    assert tutorlib.check("cubic", solved("cubic", edits)).passed


def test_the_verdict_names_the_configuration_that_fails():
    name, _, edits = FLAWS["a grid for one configuration"]
    assert "if autotune chooses BLOCK=512" in tutorlib.check(name, solved(name, edits)).message
