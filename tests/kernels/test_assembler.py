"""ptxas 12.8 can build a tensor-core address on Hopper from a uniform register that it never set.

The kernel then fails only when an earlier one left something there, so one run proves little.
These tests read the machine code of our default tiles, and run them after other kernels.
"""

import re
from functools import partial
from itertools import product

import pytest
import torch
from support.numerics import gradients, inputs
from support.repeats import with_repeats

from tutorlib import kernels, models
from tutorlib.kernels.attention_gradients import launch_backward
from tutorlib.measure.timer import time_calls
from tutorlib.runtime.resources import planned_launches, resources_of

pytestmark = pytest.mark.slow


def reads_before_writes(instructions):
    written, faulty = set(), []
    for instruction in instructions:
        opcode, _, rest = re.sub(r"^@\S+\s+", "", instruction).partition(" ")
        operands = [x for x in map(str.strip, rest.split(",")) if not re.match(r"!?U?P", x)]
        target = re.fullmatch(r"UR(\d+)", operands[0]) if operands else None
        if opcode.startswith(("UISETP", "UTMA")):
            target = None
        read = {int(n) for x in operands[bool(target) :] for n in re.findall(r"UR(\d+)", x)}
        if both := re.search(r"(R\d+, )?R\d+, gdesc\[UR(\d+)\]", rest):
            first = int(both[2])  # two registers for each operand that is in shared memory
            read = set(range(first + 2 * bool(both[1]), first + 4))
        if read - written:
            faulty.append(instruction)
        if target:
            written |= {int(target[1]), int(target[1]) + (".64" in opcode or "WIDE" in opcode)}
    return faulty


def test_the_scan_finds_a_register_that_was_never_set():
    fault = "UIADD3 UR38, UP0, UR38, 0x40, URZ"
    assert reads_before_writes(["UMOV UR39, 0x1", fault]) == [fault]
    assert reads_before_writes(["ULDC.64 UR37, c[0x0][0x208]", fault]) == []


def assert_sound(launch):
    instructions = resources_of(launch, models.gpu("H100")).instructions
    assert len(instructions) > 100
    assert not reads_before_writes(instructions), launch.kernel.__name__
    return instructions


def waits_for_every_wgmma(instructions):
    """The assembler's fallback when it cannot follow the sums' registers. It costs a fifth."""
    return all("gsb0" in line for line in instructions if line.startswith("HGMMA"))


@pytest.mark.parametrize("d", with_repeats([16, 24, 64, 128, 256], always=[24]))
def test_no_default_tile_reads_an_unset_register(d):
    q, k, v = inputs("meta", 4095, d=d, heads=4, kv_heads=2)
    lse, lengths = q.new_empty(q.shape[:3], dtype=torch.float32), q.new_empty(1, dtype=torch.int32)
    for call in (
        partial(kernels.attention, q, k, v, causal=True, key_lengths=lengths),
        partial(launch_backward, q, k, v, q, lse, lengths, q, True, None),
        partial(kernels.linear_attention, q, k, v, causal=True),
    ):
        for launch in planned_launches(call, models.gpu("H100")):
            assert_sound(launch)


@pytest.mark.parametrize("m, n, k", [(1001, 1001, 1001), (64, 64, 9001), (4096, 4096, 4096)])
def test_nor_does_a_matmul(m, n, k):
    a, weight = (torch.empty(rows, k, device="meta", dtype=torch.bfloat16) for rows in (m, n))
    launches = planned_launches(partial(kernels.matmul, a, weight.T), models.gpu("H100"))
    (product,) = (launch for launch in launches if launch.kernel.__name__ == "matmul_kernel")
    assert not waits_for_every_wgmma(assert_sound(product))


@pytest.mark.parametrize("d", with_repeats([64, 128, 256], always=[128]))
def test_a_backward_pass_with_no_mask_keeps_its_matmuls_in_flight(d):
    q, k, v = inputs("meta", 4096, d=d, heads=16)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    call = partial(launch_backward, q, k, v, q, lse, None, q, False, None)
    for launch in planned_launches(call, models.gpu("H100")):
        assert not waits_for_every_wgmma(assert_sound(launch))


def one_backward_kernel(q, k, v, causal):
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    launch_backward(q, k, v, q, lse, None, q, causal, None, deterministic=False)


@pytest.mark.parametrize(
    "kernel, d",
    [
        *product([kernels.attention, one_backward_kernel, kernels.linear_attention], [64, 128]),
        (kernels.attention, 256),
    ],
)
def test_nor_does_a_fast_path(kernel, d):
    call = partial(kernel, *inputs("meta", 4095, d=d, heads=32), causal=True)
    for launch in planned_launches(call, models.gpu("H100"), fast=True):
        instructions = assert_sound(launch)
        # A barrier that is made and never used lies apart from the others, where a tile is.
        made = [re.search(r"\+(0x\w+)\]", line) for line in instructions if "SYNCS.EXCH" in line]
        places = [int(place[1], 16) for place in made if place]
        assert bool(places) >= launch.kernel.is_gluon()
        assert max(places, default=0) - min(places, default=0) < 1024


@pytest.mark.parametrize("bits", [4, 8])
@pytest.mark.parametrize("rows, group", [(1, 128), (40, 192), (300, 16)])
def test_nor_does_the_matmul_with_packed_weights(bits, rows, group):
    x, weight = (torch.empty(n, 1536, device="meta", dtype=torch.float16) for n in (rows, 1001))
    call = partial(kernels.quantized_matmul, x, kernels.quantize(weight, bits, group))
    assert_sound(planned_launches(call, models.gpu("H100"))[0])


@pytest.mark.gpu
@pytest.mark.parametrize("d", [16, 24, 64, 128, 256])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("causal", [False, True])
def test_no_result_depends_on_what_ran_before(either_path, d, dtype, causal):
    q, k, v = inputs("cuda", 2048, d=d, heads=16, dtype=dtype)

    def everything():
        trained = gradients(kernels.attention, (q, k, v), q, causal=causal)
        linear = kernels.linear_attention(q, k, v, causal=causal)
        return *trained, linear, kernels.decode_attention(q[:, :, :1], k, v)

    first = everything()
    time_calls([everything])  # which runs other kernels between the calls
    assert all(map(torch.equal, first, everything()))
