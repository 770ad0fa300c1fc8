import subprocess
import sys
from functools import partial

import pytest
import torch
import triton
import triton.language as tl

import tutorlib
from tutorlib import KernelRuleError, OutOfBounds, kernels, models, trace
from tutorlib.kernels import matmul_plans
from tutorlib.runtime.resources import resources
from tutorlib.runtime.routing import INTERPRETER
from tutorlib.tracing.footprint import footprints
from tutorlib.tracing.tile_walk import tile_walk

pytestmark = pytest.mark.any_triton


@triton.jit
def copy_kernel(x_ptr, out_ptr, n, start, step, BLOCK: tl.constexpr):
    offs = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(out_ptr + offs, tl.load(x_ptr + start + offs * step, mask=offs < n), mask=offs < n)


def copy(x, n, start=0, step=1, block=16):
    out = x.new_empty(n)
    copy_kernel[lambda meta: (triton.cdiv(n, meta["BLOCK"]),)](x, out, n, start, step, BLOCK=block)
    return out


@triton.jit
def fill_kernel(other_ptr, out_ptr, BLOCK: tl.constexpr):
    tl.store(out_ptr + tl.arange(0, BLOCK), 1.0)


@triton.jit
def dot_kernel(x_ptr, DEPTH: tl.constexpr):
    a = tl.zeros((16, DEPTH), tl.float16)
    tl.store(x_ptr, tl.sum(tl.dot(a, a.T)))


def test_masked_lanes_do_not_count(device):
    x = torch.randn(41, device=device)
    run = trace(copy, x, 41)
    assert torch.equal(run.result, x) and run.result.device == x.device
    assert (run.bytes_loaded, run.bytes_stored, run.programs) == (164, 164, 3)


def test_sectors_follow_the_stride_and_the_alignment():
    x = torch.randn(300)
    assert trace(copy, x, 32, block=32).sectors == 4 + 4
    assert trace(copy, x[1:], 32, block=32).sectors == 5 + 4
    assert trace(copy, x, 32, step=8, block=32).sectors == 32 + 4


@pytest.mark.parametrize("sliced", [False, True])
def test_an_unmasked_store_is_stopped_before_it_writes(device, sliced):
    whole = torch.zeros(4096 if sliced else 10, device=device)
    with pytest.raises(OutOfBounds, match="Program 0 would store to out_ptr at offset 10,"):
        trace(lambda: fill_kernel[(1,)](whole, whole[:10], BLOCK=1024))
    assert not whole.any()
    assert torch.equal(trace(copy, whole, 10).result, whole[:10])


@pytest.mark.parametrize(
    "view, options, offset",
    [
        (lambda x: x[8:], {"n": 4, "start": -1}, -1),
        (lambda x: x[::2], {"n": 4}, 1),
        (lambda x: x.view(8, 8)[:, :4], {"n": 8}, 4),
        (lambda x: x[:1].expand(50), {"n": 2}, 1),
        (lambda x: x[:0], {"n": 1}, 0),
        (lambda x: x.as_strided((3, 3), (3, 2)), {"n": 2}, 1),
    ],
)
def test_bounds_are_those_of_the_view(view, options, offset):
    with pytest.raises(OutOfBounds, match=f"load from x_ptr at offset {offset},"):
        trace(copy, view(torch.zeros(64)), **options)


def test_every_element_of_an_overlapping_view_is_inside():
    x = torch.arange(64.0)
    assert trace(copy, x.as_strided((3, 3), (3, 2)), 7, start=2).result.tolist() == [*range(2, 9)]


@pytest.mark.parametrize("how", ["trace", "compile", pytest.param("run", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    "launch, rule",
    [
        (lambda x: copy(x, 4, block=200), "power of two"),
        (lambda x: dot_kernel[(1,)](x, DEPTH=8), "inner dimension of at least 16"),
    ],
)
def test_rules_are_explained(how, launch, rule):
    x = torch.zeros(4, device="cuda" if how == "run" else "cpu")
    with pytest.raises(KernelRuleError, match=rule):
        if how == "trace":
            trace(launch, x)
        elif how == "compile":
            resources([partial(launch, x)], models.gpu("H100"))
        else:
            tutorlib.start("any")
            launch(x)


def test_a_grid_must_be_a_tuple():
    with pytest.raises(KernelRuleError, match=r"kernel\[\(8,\)\]; got 1"):
        trace(lambda x: fill_kernel[1](x, x, BLOCK=4), torch.zeros(4))


@triton.jit
def arithmetic_kernel(x_ptr, y_ptr, out_ptr, WHICH: tl.constexpr):
    offs = tl.arange(0, 16)
    x, y = tl.load(x_ptr + offs), tl.load(y_ptr + offs)
    if WHICH == 0:
        z = x * y - x + 1.5
    elif WHICH == 1:
        z = tl.where(x < y, -x, tl.abs(y))
    elif WHICH == 2:
        z = x.sum(0) + tl.zeros_like(x)
    elif WHICH == 3:
        z = tl.maximum(x, y) + offs.to(tl.bfloat16)
    else:
        z = tl.cumsum(x, 0)
    tl.store(out_ptr + offs, z)


@pytest.mark.parametrize(
    "which, reference",
    [
        (0, lambda x, y: x * y - x + 1.5),
        (1, lambda x, y: torch.where(x < y, -x, y.abs())),
        (2, lambda x, y: x.sum().expand(16)),
        (3, lambda x, y: torch.maximum(x, y) + torch.arange(16)),
        (4, lambda x, y: x.float().cumsum(0).bfloat16()),
    ],
)
def test_bf16_arithmetic_is_right(which, reference):
    x, y, out = torch.randn(3, 16).bfloat16()
    trace(lambda: arithmetic_kernel[(1,)](x, y, out, which))
    assert torch.equal(out, reference(x, y))


@triton.autotune([triton.Config({"BLOCK": 8}), triton.Config({"BLOCK": 16})], key=["n"])
@triton.jit
def total_kernel(x_ptr, out_ptr, n, BLOCK: tl.constexpr):
    for start in range(0, n, BLOCK):
        offs = start + tl.arange(0, BLOCK)
        tl.atomic_add(out_ptr, tl.sum(tl.load(x_ptr + offs, mask=offs < n, other=0.0)))


def test_autotuning_atomics_and_run_time_loops():
    out = torch.zeros(1)
    run = trace(lambda: total_kernel[(1,)](torch.arange(20.0), out, 20))
    assert out.item() == 190
    assert (run.bytes_loaded, run.bytes_stored) == (80 + 3 * 4, 3 * 4)


@triton.jit
def lookalike_kernel(x_ptr, SIDE: tl.constexpr):
    ones = tl.full((16,), 1, tl.int32)
    tiles = ones, ones.to(tl.uint32), ones[:, None], ones[None, :], x_ptr + ones, ones + 1
    kinds = [(str(tile.dtype), [int(size) for size in tile.shape]) for tile in tiles]
    SEEN.append((kinds, [int(tile.handle.data.sum()) for tile in (tiles[0], tiles[-1])]))
    tl.block_type(tl.int32, [SIDE])


SEEN = []


def test_tiles_that_differ_only_in_type_shape_or_value_stay_apart():
    trace(lambda: lookalike_kernel[(1,)](torch.zeros(2), SIDE=16))
    kinds, sums = SEEN.pop()
    assert kinds == [
        *(("int32", [16]), ("uint32", [16]), ("int32", [16, 1]), ("int32", [1, 16])),
        *(("pointer<fp32>", [16]), ("int32", [16])),
    ]
    assert sums == [16, 32]
    with pytest.raises((TypeError, KernelRuleError), match="constexpr"):
        trace(lambda: lookalike_kernel[(1,)](torch.zeros(2), SIDE=16.0))


def test_tracing_leaves_triton_and_the_callers_names_as_they_were():
    def state():
        owners = tl, tl.core, tl.math, tl.tensor, tl.block_type, triton.JITFunction
        return [dict(vars(owner)) for owner in owners], set(globals())

    before = state()
    trace(kernels.softmax, torch.randn(2, 9))
    with pytest.raises(OutOfBounds):
        trace(copy, torch.zeros(1), 2)
    after = state()
    assert after[1] == before[1]
    for old, new in zip(before[0], after[0], strict=True):
        assert [name for name in old if old[name] is not new.get(name)] == []
    assert resources([partial(copy, torch.zeros(64), 64)], models.gpu("H100"))[0].registers > 0


@pytest.mark.slow
def test_importing_touches_no_gpu_and_patches_nothing():
    program = """
import torch, triton
run = triton.JITFunction.run
from tutorlib import *
assert triton.JITFunction.run is run and not torch.cuda.is_initialized()
assert trace(kernels.transpose, torch.ones(2, 3)).bytes_loaded == 24
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def traffic(run):
    return models.Traffic(run.bytes_loaded, run.bytes_stored)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("rows, cols, reads", [(37, 37, 1), (5, 2, 1), (3, 781, 1), (2, 40_001, 2)])
def test_softmax_bytes_equal_the_formula(device, rows, cols, reads, causal):
    run = trace(kernels.softmax, torch.randn(rows, cols, device=device).bfloat16(), causal=causal)
    assert traffic(run) == models.softmax_traffic(rows, cols, reads=reads, causal=causal)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("m, n, k", [(256, 256, 64), (300, 130, 50), (1, 1, 1)])
def test_matmul_bytes_equal_the_formula(device, dtype, m, n, k):
    a, b = torch.randn(m, k, device=device).to(dtype), torch.randn(k, n, device=device).to(dtype)
    chosen = matmul_plans.choose_plan(m, n, k, a.element_size(), INTERPRETER)
    tile = {"block_m": chosen.block_m, "block_n": chosen.block_n, "itemsize": a.element_size()}
    assert traffic(trace(kernels.matmul, a, b)) == models.matmul_traffic(m, n, k, **tile)


@pytest.mark.parametrize("causal", [False, True])
@pytest.mark.parametrize("block_m, block_n", [(16, 64), (64, 16), (32, 32)])
@pytest.mark.parametrize("queries, keys", [(128, 128), (70, 70), (5, 90), (90, 5)])
def test_attention_bytes_equal_the_formula(device, queries, keys, block_m, block_n, causal):
    q, k = (torch.randn(1, 2, n, 24, device=device).half() for n in (queries, keys))
    options = {"block_m": block_m, "block_n": block_n, "causal": causal}
    run = trace(kernels.attention, q, k, k.clone(), **options)
    assert traffic(run) == models.attention_traffic(queries, keys, 24, heads=2, **options)


def test_footprints_say_who_touched_what():
    loaded, stored = footprints(trace(copy, torch.randn(8), 6, step=0, block=4))
    assert loaded.times.tolist() == [[2, 0, 0, 0, 0, 0, 0, 0]]
    assert stored.first.tolist() == [[0, 0, 0, 0, 1, 1]]


def test_causal_attention_visits_only_the_lower_triangle():
    q, k, v = torch.randn(3, 1, 1, 48, 16)
    run = trace(kernels.attention, q, k, v, causal=True, block_m=16, block_n=16)
    corners = {(visit.queries.start, visit.keys.start) for visit in tile_walk(run).visits}
    assert corners == {(0, 0), (16, 0), (16, 16), (32, 0), (32, 16), (32, 32)}
