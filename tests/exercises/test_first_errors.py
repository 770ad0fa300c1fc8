"""A beginner's first errors: the verdict quotes the line, and says what to write."""

import re

import pytest
import triton
from packaging.version import Version
from support.solutions import solved

import tutorlib

pytestmark = [pytest.mark.usefixtures("untimed"), pytest.mark.any_triton]

STORE = "tl.store(out_ptr + offs_n * M + offs_m, tile, mask=mask)"
WINDOW = (
    "    top, total =",
    "    window = tl.make_block_ptr(x_ptr + row * n, (n,), (1,), (0,), (BLOCK,), (0,))\n"
    "    top, total =",
)
THROUGH_THE_WINDOW = (
    'x = tl.load(x_ptr + row * n + offs, mask=offs < n, other=-float("inf"))',
    'x = tl.where(offs < n, tl.load(window, boundary_check=(0,)), -float("inf"))\n'
    "        window = tl.advance(window, (BLOCK,))",
)
A_GLOBAL = ("def my_cubic(x,", "x = torch.ones(100_000)\n\n\ndef my_cubic(given,")

# The exercise, edits to its solution, part of the line to be quoted, and what to write.
ERRORS = {
    "torch.exp": ("softmax", [("tl.exp", "torch.exp")], "torch.exp(x", "Look for tl.exp"),
    "math.sqrt": ("rms_norm", [("tl.sqrt", "math.sqrt"), ("@triton", "import math\n@triton")],
                  "math.sqrt(", "Look for tl.sqrt"),
    "dim=": ("softmax", [("p, axis=", "p, dim=")], "dim=0", "write axis="),
    "keepdim=": ("softmax", [("p, axis=0", "p, 0, keepdim=True")], "keepdim=", "keep_dims="),
    "a run-time arange": ("softmax", [("(0, BLOCK)", "(0, n)")], "arange(0, n)", "next_power_of_2"),
    "no new axis": ("transpose", [("[:, None]", ""), ("[None, :]", "")], STORE, "rows[:, None]"),
    "a global tensor": (
        "cubic",
        [A_GLOBAL, ("like(x)", "like(given)"), ("len(x)", "len(given)")],
        "my_cubic_kernel[",
        "Check the names in the launch",
    ),
    "/ in an index": ("softmax", [("(0) * n", "(0) * 2 * n / 2")], "x_ptr + start", "with //"),
    "advance dropped": (
        "logsumexp",
        [WINDOW, THROUGH_THE_WINDOW, ("window = tl.advance", "tl.advance")],
        "tl.advance(window",
        "p = tl.advance(p",
    ),
    "atomics into empty": ("cubic", [("tl.store", "tl.atomic_add")], "atomic_add(", "torch.zeros"),
    "max of a tile": ("softmax", [("tl.max(x, axis=0)", "max(x)")], "max(x)", "tl.max(tile"),
    "sum of a tile": ("softmax", [("tl.sum(p, axis=0)", "sum(p)")], "sum(p)", "tl.sum(tile"),
    "a store by index": (
        "transpose",
        [(STORE, "out_ptr[offs_n, offs_m] = tile")],
        "out_ptr[offs_n",
        "tl.store(pointer + row * stride",
    ),
    "<= in a mask": ("cubic", [("offs < n", "offs <= n")], "offs <= n", "with <, and not with <="),
    "<= for rows": ("transpose", [("m < M", "m <= M")], "offs_m <= M", "and not with <="),
    "<= for columns": ("add_bias", [("(offs_n < N)", "(offs_n <= N)")], "<= N", "not with <="),
    "<= along the sum": ("matmul", [("down < K", "down <= K")], "down <= K", "not with <="),
    "len of a pointer": ("cubic", [("offs < n", "offs < len(x_ptr)")], "len(x_ptr)", "Pass sizes"),
}  # fmt: skip


def skip_without_block_pointers():
    if Version(triton.__version__) >= Version("3.9"):
        pytest.skip("Triton 3.9 has removed block pointers")


@pytest.mark.parametrize("error", ERRORS)
def test_the_line_is_quoted_and_the_remedy_is_given(error):
    name, edits, line, remedy = ERRORS[error]
    if WINDOW in edits:
        skip_without_block_pointers()
    verdict = tutorlib.check(name, solved(name, edits))
    assert verdict.status == "failed" and remedy in verdict.message, verdict.message
    assert re.search(rf"line \d+: .*{re.escape(line)}", verdict.message), verdict.message


def test_a_window_that_is_advanced_passes():
    skip_without_block_pointers()
    assert tutorlib.check("logsumexp", solved("logsumexp", [WINDOW, THROUGH_THE_WINDOW])).passed
