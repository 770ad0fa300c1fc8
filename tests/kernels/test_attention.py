import itertools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numerics import (
    LAYOUTS,
    assert_close,
    attention_reference,
    causal_or_not,
    drawn,
    each_dtype,
    far_apart,
    inputs,
    interpreting_as,
    laid_out,
    skip_unless_it_fits,
)
from support.repeats import seeds
from torch.nn.functional import scaled_dot_product_attention as sdpa

from tutorlib import KernelRuleError, kernels
from tutorlib.measure.device import current_gpu

pytestmark = [pytest.mark.usefixtures("either_path"), pytest.mark.any_triton, pytest.mark.memcheck]


def check(q, k, v, block_m=None, block_n=None, **options):
    out = kernels.attention(q, k, v, block_m=block_m, block_n=block_n, **options)
    assert_close(out, attention_reference(q, k, v, **options))
    return out


@each_dtype
@causal_or_not
def test_lengths_around_a_tile(device, dtype, causal):
    for n in (1, 8, 31, 33, 63, 65, 127, 128, 129):
        check(*inputs(device, n, dtype=dtype), causal=causal)


@pytest.mark.gpu
@each_dtype
@causal_or_not
@pytest.mark.parametrize("d", [64, 128])
def test_long_sequence(dtype, causal, d):
    check(*inputs("cuda", 4095, d=d, heads=2, dtype=dtype), causal=causal)


@pytest.mark.parametrize("block_m, block_n", list(itertools.product([16, 32, 64, 128], repeat=2)))
def test_every_pair_of_tiles(device, block_m, block_n):
    skip_unless_it_fits(device, block_m, block_n)
    check(*inputs(device, 150), causal=True, block_m=block_m, block_n=block_n)


@pytest.mark.parametrize("queries, keys", [(2, 5), (5, 2), (1, 20), (200, 3), (3, 200)])
def test_causal_mask_is_aligned_to_the_last_key(device, queries, keys):
    q, k, v = inputs(device, queries, keys)
    out = check(q, k, v, causal=True)
    assert_close(out[:, :, -1:], sdpa(q[:, :, -1:].double(), k.double(), v.double()))
    assert not out[:, :, : max(queries - keys, 0)].any()


@each_dtype
@pytest.mark.parametrize("d", [1, 8, 80, 96, 256])
def test_head_dims(device, dtype, d):
    check(*inputs(device, 70, d=d, dtype=dtype), causal=True)


def test_grouped_heads_go_as_in_pytorch(device):
    q, k, v = inputs(device, 20, batch=2, heads=12, kv_heads=2)
    expected = sdpa(q.double(), k.double(), v.double(), enable_gqa=True)
    assert_close(kernels.attention(q, k, v), expected)


@each_dtype
@causal_or_not
def test_padding_past_key_lengths_never_reaches_the_result(device, dtype, causal):
    lengths = [0, 1, 64, 129, 150]
    q, k, v = inputs(device, 9, 150, batch=5, heads=2, dtype=dtype)
    for sequence, n in enumerate(lengths):
        k[sequence, :, n:] = v[sequence, :, n:] = torch.nan
    out = check(q, k, v, causal=causal, key_lengths=lengths)
    strided = torch.tensor(lengths, device=device).repeat_interleave(2)[::2]
    assert torch.equal(out, kernels.attention(q, k, v, causal=causal, key_lengths=strided))


def test_memory_past_an_aligned_slice_never_reaches_the_result(device):
    whole = torch.full((3, 1, 2, 256, 128), torch.nan, device=device, dtype=torch.float16)
    check(*whole[..., :70, :80].normal_())


@pytest.mark.parametrize("shift", range(len(LAYOUTS)))
def test_each_argument_laid_out_differently(device, shift):
    layouts = (LAYOUTS * 2)[shift : shift + 3]
    check(*(laid_out(layout, 2, 2, 40, 24, device=device) for layout in layouts), causal=True)


@pytest.mark.gpu
@pytest.mark.parametrize("d", [12, 24, 64, 128, 256])
@pytest.mark.parametrize("keys", [1, 300])
@pytest.mark.parametrize("ragged", [False, True])
def test_awkward_layouts_at_every_tile_width(d, keys, ragged):
    q = laid_out("stepped", 2, 2, 70, d, device="cuda")
    k, v = (laid_out(layout, 2, 2, keys, d, device="cuda") for layout in ("transposed", "sliced"))
    check(q, k, v, causal=True, key_lengths=[keys, keys // 2] if ragged else None)


def test_heads_last_layout(device):
    check(*torch.randn(2, 70, 3, 4, 32, device=device).half().permute(2, 0, 3, 1, 4), causal=True)


@pytest.mark.parametrize("scale", [-0.4, 0.0, 3.0])
def test_any_scale(device, scale):
    check(*inputs(device, 150), causal=True, scale=scale)


def test_rows_with_very_different_scores(device):
    q, k, v = inputs(device, 150)
    k[..., 0] = 30
    q[:, :, ::2, 0], q[:, :, 1::2, 0] = 30, -30
    check(q, k, v)


@pytest.mark.parametrize("shape", [{"batch": 0}, {"queries": 0, "keys": 4}, {"keys": 0}])
def test_nothing_to_attend(device, shape):
    check(*inputs(device, **{"queries": 4, **shape}))


def test_offsets_past_32_bits(device):
    x = far_apart(device)
    for view in (x[None, None], x[:, None, None], x[None, :, None], x.T[None, None]):
        check(view, view, view)


@pytest.mark.gpu
def test_more_heads_than_a_second_grid_axis_allows():
    check(*inputs("cuda", 3, d=16, batch=260, heads=256))


@pytest.mark.gpu
def test_a_tile_that_cannot_fit_names_one_that_does():
    q, k, v = inputs("cuda", 300, d=256)
    tile = {"block_m": 64, "block_n": 256}
    if current_gpu().capability < (8, 0):  # where that one would take minutes to compile
        tile = {"block_m": 16, "block_n": 64}
    with pytest.raises(KernelRuleError, match=r"needs \d+ KiB.*have \d+ KiB.*block_m=\d+"):
        kernels.attention(q, k, v, **tile)
    check(q, k, v)


@settings(max_examples=seeds(40), deadline=None, derandomize=True, database=None)
@given(st.integers(1, 70), st.integers(1, 70), st.booleans(), st.booleans(), st.data())
@pytest.mark.slow
def test_random_cases_by_pointers_and_by_descriptors(queries, keys, causal, tma, data):
    lengths = data.draw(st.none() | st.lists(st.integers(0, keys), min_size=2, max_size=2))
    tile = {side: data.draw(st.sampled_from([16, 32])) for side in ("block_m", "block_n")}
    tensors = drawn(data, *((2, 1, n, 24) for n in (queries, keys, keys)))
    with interpreting_as(tma=tma):
        check(*tensors, causal=causal, key_lengths=lengths, **tile)
