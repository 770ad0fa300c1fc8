"""Where Triton's own interpreter differs from a GPU, a trace sides with the GPU."""

import pytest
import torch
import triton
import triton.language as tl

import tutorlib
from tutorlib.measure.device import current_gpu

pytestmark = pytest.mark.any_triton


def run(launcher, *inputs):
    """On the GPU if the inputs are there, so that each expectation is also held against one."""
    return launcher(*inputs) if inputs[0].is_cuda else tutorlib.trace(launcher, *inputs).result


@triton.jit
def convert(x_ptr, out_ptr, N: tl.constexpr):
    lanes = tl.arange(0, N)
    tl.store(out_ptr + lanes, tl.load(x_ptr + lanes).to(out_ptr.dtype.element_ty))


def converted(x, dtype):
    convert[(1,)](x, out := torch.empty_like(x, dtype=dtype), len(x))
    return out


@pytest.mark.parametrize("dtype", [torch.float8_e4m3fn, torch.float8_e5m2])
def test_fp8_is_rounded_to_the_nearest_even_and_saturates(dtype, device):
    if device == "cuda" and current_gpu().capability < (8, 9):
        pytest.skip("this GPU has no fp8")
    every = torch.arange(128, dtype=torch.uint8).view(dtype).float()
    exact = every[every.isfinite()]
    ties = (exact[1:] + exact[:-1]) / 2
    x = torch.cat([exact, ties, ties * 1.001, ties * 0.999, torch.full((40,), 1e6)])[:512]
    x = torch.cat([x, -x])
    expected = x.clamp(-exact[-1], exact[-1]).to(dtype)
    narrow = run(lambda x: converted(x, dtype), x.to(device))
    assert torch.equal(narrow.cpu().view(torch.uint8), expected.view(torch.uint8))
    assert torch.equal(run(lambda x: converted(x, torch.float32), narrow).cpu(), expected.float())


@triton.jit
def swap(x_ptr, y_ptr):
    lanes = tl.arange(0, 32)
    tl.store(x_ptr + lanes, tl.atomic_xchg(y_ptr + lanes, tl.load(x_ptr + lanes)))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64])
def test_floats_can_be_exchanged(dtype, device):
    before = (100 * torch.randn(2, 32, device=device)).to(dtype)
    x, y = before[0].clone(), before[1].clone()
    run(lambda x, y: swap[(1,)](x, y), x, y)
    assert torch.equal(y, before[0]) and torch.equal(x, before[1])


@triton.jit
def from_a_table(table_ptr, out_ptr, N: tl.constexpr):
    row, lanes = tl.program_id(0), tl.arange(0, N)
    source = tl.load(table_ptr + row).to(out_ptr.dtype)
    tl.store(out_ptr + row * N + lanes, tl.load(source + lanes))


def stacked(*rows, width=32):
    table = torch.tensor([row.data_ptr() for row in rows], device=rows[0].device)
    from_a_table[(len(rows),)](table, out := rows[0].new_empty(len(rows), width), width)
    return out


def test_pointers_from_a_table_are_followed(device):
    rows = [torch.randn(32, device=device), torch.randn(64, device=device)[32:]]
    assert torch.equal(run(stacked, *rows), torch.stack(rows))


def test_pointers_from_a_table_have_bounds_too():
    with pytest.raises(tutorlib.OutOfBounds):
        tutorlib.trace(stacked, torch.randn(32), torch.randn(32), width=64)


@triton.jit
def count_down(out_ptr, n):
    for i in range(n):
        tl.store(out_ptr + i, (i - 5) % 4 + ((i - 5) // 4).to(tl.float32) * 10)


def test_a_loops_counter_is_an_integer_of_the_kernel(device):
    def launch(out):
        count_down[(1,)](out, len(out))
        return out

    i = torch.arange(8.0) - 5
    assert torch.equal(
        run(launch, torch.empty(8, device=device)).cpu(), i.fmod(4) + (i / 4).trunc() * 10
    )


@pytest.mark.parametrize("named", ["cuda", "cuda:0", torch.device("cuda")])
def test_a_launcher_may_name_the_gpu(named):
    def launch(x):
        convert[(1,)](x, out := torch.empty(32, device=named), 32)
        return out

    x = torch.randn(32)
    assert torch.equal(tutorlib.trace(launch, x).result.cpu(), x)
