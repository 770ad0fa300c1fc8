import gc
from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numerics import (
    LAYOUTS,
    RTOL,
    attention_reference,
    causal_or_not,
    compiled_for,
    drawn,
    each_dtype,
    far_apart,
    gradients,
    inputs,
    interpreting_as,
    laid_out,
)
from support.repeats import each_card, seeds

from tutorlib import kernels, models
from tutorlib.kernels.attention_gradients import choose_parts, launch_backward

pytestmark = [pytest.mark.usefixtures("either_path"), pytest.mark.any_triton, pytest.mark.memcheck]


def check(q, k, v, dout=None, block_m=None, block_n=None, **options):
    dout = torch.randn_like(q) if dout is None else dout
    # Only a fast path makes use of the licence to add in any order.
    ours = partial(kernels.attention, block_m=block_m, block_n=block_n, deterministic=False)
    _, *found = gradients(ours, (q, k, v), dout, **options)
    _, *expected = gradients(attention_reference, [x.double() for x in (q, k, v)], dout, **options)
    # With one key, dq and dk are a difference of equal terms, so dv sets the size of an error too.
    largest = max((float(x.abs().max()) for x in expected if x.numel()), default=0)
    rtol = RTOL[q.dtype]
    for result, wanted in zip(found, expected, strict=True):
        assert result.dtype == q.dtype
        torch.testing.assert_close(result.double(), wanted, rtol=rtol, atol=rtol * largest)
    return found


@each_dtype
@causal_or_not
@pytest.mark.slow
def test_lengths_around_a_tile(device, dtype, causal):
    for n in (1, 8, 31, 33, 63, 65, 127, 129):
        check(*inputs(device, n, dtype=dtype), causal=causal)


@pytest.mark.gpu
@each_dtype
@causal_or_not
@pytest.mark.parametrize("d", [64, 128, 256])
def test_long_sequence(dtype, causal, d):
    check(*inputs("cuda", 4095, d=d, heads=2, dtype=dtype), causal=causal)


@causal_or_not
def test_the_gradient_of_a_sum(device, causal):
    q, k, v = inputs(device, 70)
    check(q, k, v, q.new_ones(()).expand(q.shape), causal=causal)  # as out.sum() passes it back


@pytest.mark.parametrize("block_m, block_n", [(16, 128), (128, 16)])
def test_the_forward_tile_makes_no_difference(device, block_m, block_n):
    check(*inputs(device, 150), causal=True, block_m=block_m, block_n=block_n)


@pytest.mark.parametrize("queries, keys", [(2, 5), (5, 2), (1, 20), (200, 3), (3, 200)])
def test_queries_that_see_no_key_have_no_gradient(device, queries, keys):
    dq, _, _ = check(*inputs(device, queries, keys), causal=True)
    assert not dq[:, :, : max(queries - keys, 0)].any()


@each_dtype
@pytest.mark.parametrize("d", [1, 8, 80, 96, 256])
@pytest.mark.slow
def test_head_dims(device, dtype, d):
    check(*inputs(device, 70, d=d, dtype=dtype), causal=True)


@causal_or_not
@pytest.mark.slow
def test_grouped_heads_add_up(device, causal):
    check(*inputs(device, 70, batch=2, heads=12, kv_heads=2), causal=causal)


@pytest.mark.parametrize(
    "shares, group, parts",
    [(128, 4, 1), (64, 4, 2), (16, 8, 8), (16, 7, 7), (140, 6, 6), (2048, 8, 1), (3, 1, 1)],
)
def test_a_group_is_cut_into_the_fewest_parts_that_fill_the_gpu(shares, group, parts):
    assert choose_parts(shares, group, sms=132) == parts


@causal_or_not
@pytest.mark.parametrize("sms", [4, 8])
def test_the_parts_of_a_group_add_up(causal, sms):
    with interpreting_as(sms=sms):
        check(*inputs("cpu", 40, batch=2, heads=8, kv_heads=2), causal=causal, key_lengths=[40, 9])


@each_dtype
@causal_or_not
@pytest.mark.slow
def test_padding_gets_no_gradient_and_spoils_none(device, dtype, causal):
    lengths = [0, 1, 64, 129, 150]
    q, k, v = inputs(device, 9, 150, batch=5, heads=2, dtype=dtype)
    for sequence, n in enumerate(lengths):
        k[sequence, :, n:] = v[sequence, :, n:] = torch.nan
    _, dk, dv = check(q, k, v, causal=causal, key_lengths=lengths)
    assert not dk[k.isnan()].any() and not dv[v.isnan()].any()


def test_memory_past_an_aligned_slice_never_reaches_a_gradient(device):
    whole = torch.full((4, 1, 2, 256, 128), torch.nan, device=device, dtype=torch.float16)
    check(*whole[..., :70, :80].normal_())


@pytest.mark.parametrize("shift", range(len(LAYOUTS)))
def test_each_argument_laid_out_differently(device, shift):
    layouts = (LAYOUTS * 2)[shift : shift + 4]
    check(*(laid_out(layout, 2, 2, 40, 24, device=device) for layout in layouts), causal=True)


@pytest.mark.gpu
@pytest.mark.parametrize("d", [12, 64, 128, 256])
def test_awkward_layouts_and_ragged_keys_at_every_tile_width(d):
    q = laid_out("stepped", 2, 4, 70, d, device="cuda")
    k, v = (laid_out(layout, 2, 2, 300, d, device="cuda") for layout in ("transposed", "sliced"))
    check(q, k, v, causal=True, key_lengths=[300, 150])


@pytest.mark.parametrize("scale", [-0.4, 0.0, 0.5])
def test_any_scale(device, scale):
    check(*inputs(device, 150), causal=True, scale=scale)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_scores_far_below_the_zero_that_a_missing_key_gets(device, dtype):
    q, k, v = inputs(device, 70, dtype=dtype)
    q[..., 0], k[..., 0] = -600, 1
    _, *found = gradients(kernels.attention, (q, k, v), torch.randn_like(q), deterministic=False)
    assert all(x.isfinite().all() and x.any() for x in found)


@pytest.mark.parametrize("shape", [{"batch": 0}, {"queries": 0, "keys": 4}, {"keys": 0}])
def test_nothing_to_attend(device, shape):
    check(*inputs(device, **{"queries": 4, **shape}))


def test_offsets_past_32_bits(device):
    x = far_apart(device)
    for view in (x[None, None], x[:, None, None], x[None, :, None], x.T[None, None]):
        check(view, view, view, view)


@pytest.mark.gpu
def test_more_heads_than_a_second_grid_axis_allows():
    check(*inputs("cuda", 3, d=16, batch=260, heads=256))


def two_runs_are_equal(**options):
    q, k, v = inputs("cuda", 4095, d=64, heads=8, kv_heads=2)
    first, second = (gradients(kernels.attention, (q, k, v), q, **options) for _ in range(2))
    return all(map(torch.equal, first, second))


@pytest.mark.gpu
def test_every_run_gives_the_same_bits():
    assert two_runs_are_equal()


@pytest.mark.gpu
def test_pytorchs_switch_for_deterministic_algorithms_outranks_the_argument():
    torch.use_deterministic_algorithms(True)
    try:
        assert two_runs_are_equal(deterministic=False)
    finally:
        torch.use_deterministic_algorithms(False)


@pytest.mark.gpu
@pytest.mark.allocator
def test_memory_for_both_passes_is_linear_in_the_length():
    def peak(n):
        q, k, v = inputs("cuda", n, d=64, heads=2)
        gc.collect()  # or what earlier tests left might be freed during the count
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        gradients(kernels.attention, (q, k, v), q, causal=True)
        return (torch.cuda.max_memory_allocated() - before) / q.nbytes

    assert peak(65_536) == peak(4096) < 4.1  # the output, three gradients, two numbers a query


@settings(max_examples=seeds(30), deadline=None, derandomize=True, database=None)
@given(st.integers(1, 80), st.integers(1, 80), st.booleans(), st.booleans(), st.data())
@pytest.mark.slow
def test_random_cases_by_pointers_and_by_descriptors(queries, keys, causal, tma, data):
    lengths = data.draw(st.none() | st.lists(st.integers(0, keys), min_size=2, max_size=2))
    shapes = [(2, 2, queries, 12), (2, 1, keys, 12), (2, 1, keys, 12), (2, 2, queries, 12)]
    tensors = drawn(data, *shapes, dtype=torch.float32)
    with interpreting_as(tma=tma):
        check(*tensors, causal=causal, key_lengths=lengths)


@pytest.mark.parametrize("d", [64, 128, 256])
def test_the_tiles_of_an_h100_on_the_interpreter(d):
    with interpreting_as(tma=True, shared_per_block=models.gpu("H100").shared_per_block):
        check(*inputs("cpu", 270, 330, d=d), causal=True, key_lengths=[300])


@each_card
@pytest.mark.parametrize("d, dtype", [(128, torch.half), (256, torch.half), (256, torch.float)])
@pytest.mark.slow
def test_the_tiles_compile_and_fit(gpu, d, dtype):
    q, k, v = inputs("meta", 8192, d=d, heads=8, kv_heads=2, dtype=dtype)
    lse = q.new_empty(q.shape[:3], dtype=torch.float32)
    used = compiled_for(gpu, partial(launch_backward, q, k, v, q, lse, None, q, True, 1.0))
    assert len(used) >= 2 and max(each.shared for each in used) <= models.gpu(gpu).shared_per_block
