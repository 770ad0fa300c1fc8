"""Decoding from a cache that is kept in pages."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numerics import (
    LAYOUTS,
    assert_close,
    attention_reference,
    compiled_for,
    each_dtype,
    far_apart,
    interpreting_as,
    laid_out,
)
from support.repeats import each_card, seeds

from tutorlib import kernels, models, trace
from tutorlib.kernels import split_attention
from tutorlib.runtime.routing import INTERPRETER, taking_launches

pytestmark = [pytest.mark.any_triton, pytest.mark.memcheck]


@pytest.fixture(autouse=True)
def room_to_split():
    with interpreting_as(sms=12):
        yield


def paged(device, batch, width, page=16, d=32, heads=2, kv_heads=1, dtype=torch.float16):
    """q, k, v, and a shuffled table that leaves one page of the pool unused."""
    q = torch.randn(batch, heads, 1, d, device=device).to(dtype)
    k, v = torch.randn(2, batch * width + 1, kv_heads, page, d, device=device).to(dtype)
    return q, k, v, torch.randperm(len(k), device=device)[1:].view(batch, width).int()


def gathered(pool, table):
    return pool[table.clamp(0, len(pool) - 1)].transpose(1, 2).flatten(2, 3)


def reference(q, k, v, table, **options):
    return attention_reference(q, gathered(k, table), gathered(v, table), **options)


def check(q, k, v, table, **options):
    result = kernels.decode_attention(q, k, v, page_table=table, **options)
    assert_close(result, reference(q, k, v, table, **options))


@each_dtype
@pytest.mark.parametrize("page, width", [(1, 150), (7, 100), (16, 1), (16, 67), (48, 9), (256, 3)])
def test_pages_smaller_and_larger_than_a_tile(device, dtype, page, width):
    check(*paged(device, 2, width, page, dtype=dtype))


@pytest.mark.parametrize("d", [1, 8, 80, 128, 256])
def test_head_dims_and_grouped_heads(device, d):
    check(*paged(device, 2, 20, d=d, heads=12, kv_heads=2), scale=-0.2)


@pytest.mark.gpu
@each_dtype
@pytest.mark.parametrize("batch, width", [(1, 8191), (16, 255)])
def test_a_long_cache_is_as_accurate_as_a_contiguous_one(dtype, batch, width):
    q, k, v, table = paged("cuda", batch, width, d=128, heads=8, kv_heads=2, dtype=dtype)
    ours, exact = kernels.decode_attention(q, k, v, page_table=table), reference(q, k, v, table)
    contiguous = kernels.decode_attention(q, gathered(k, table), gathered(v, table))
    assert_close(ours, exact)
    assert (ours - exact).norm() <= 2 * (contiguous - exact).norm()


@each_dtype
@pytest.mark.parametrize("filler", [-1, 2**31 - 1, -(2**31), 0])
def test_nothing_past_key_lengths_reaches_the_result(device, dtype, filler):
    lengths = [0, 1, 16, 17, 700, 1120]
    q, k, v, table = paged(device, len(lengths), 70, dtype=dtype)
    unused = torch.ones(len(k), 16, dtype=torch.bool, device=device)
    for row, n in zip(table, lengths, strict=True):
        tokens = torch.arange(n, device=device)
        unused[row[tokens // 16], tokens % 16] = False
        row[(n + 15) // 16 :] = filler
    k[:, 0][unused] = v[:, 0][unused] = torch.nan
    check(q, k, v, table, key_lengths=lengths)


def test_sequences_may_share_pages(device):
    q, k, v, table = paged(device, 3, 10)
    check(q, k, v, table % 4)
    check(q, k, v, table[:1].expand(3, -1))


@pytest.mark.parametrize("shift", range(len(LAYOUTS)))
def test_each_argument_laid_out_differently(device, shift):
    shapes = (2, 2, 1, 24), (41, 2, 16, 24), (41, 2, 16, 24)
    layouts = zip((LAYOUTS * 2)[shift:], shapes, strict=False)
    q, k, v = (laid_out(layout, *shape, device=device) for layout, shape in layouts)
    check(q, k, v, torch.randint(41, (40, 2), device=device).T[:, ::2])


def test_a_pool_that_keeps_a_tokens_heads_together(device):
    q, k, v, table = paged(device, 2, 20, heads=4, kv_heads=2)
    check(q, *(x.transpose(1, 2).contiguous().transpose(1, 2) for x in (k, v)), table)


def test_offsets_past_32_bits(device):
    x = far_apart(device)
    pool, table = x[:, None, None], torch.tensor([[2, 0, 1]], dtype=torch.int32, device=device)
    check(pool[:1], pool, pool, table)


@pytest.mark.parametrize("batch, width", [(0, 4), (2, 0)])
def test_nothing_to_attend(device, batch, width):
    check(*paged(device, batch, width))


def test_an_empty_pool(device):
    q, k, v, table = paged(device, 2, 3)
    assert not kernels.decode_attention(q, k[:0], v[:0], page_table=table, key_lengths=[0, 0]).any()


def test_each_page_is_read_once():
    q, k, v, table = paged("cpu", 2, 128, heads=12, kv_heads=2)
    run = trace(kernels.decode_attention, q, k, v, page_table=table, key_lengths=[2048, 256])
    cache = sum(access.nbytes for access in run.accesses if access.argument.name in ("k", "v"))
    assert cache == 2 * (128 + 16) * k[0].nbytes


@pytest.mark.parametrize("number", [-1, 9, 2**32 + 1])
def test_a_bad_page_in_use_is_refused_by_name(device, number):
    q, k, v, table = paged(device, 2, 4)
    table = table.long()
    table[1, 2] = number
    for lengths in (None, [0, 33]):
        with pytest.raises(ValueError, match=rf"page_table\[1, 2\] is {number}, but k has 9 pages"):
            kernels.decode_attention(q, k, v, page_table=table, key_lengths=lengths)
    check(q, k, v, table, key_lengths=[64, 32])


Q, K, V, TABLE = paged("cpu", 2, 4)


@pytest.mark.parametrize(
    "changes, error, words",
    [
        ({"page_table": TABLE.tolist()}, TypeError, "page_table must be a torch.Tensor"),
        ({"page_table": TABLE.float()}, TypeError, "page_table must hold integers"),
        ({"page_table": TABLE.to_sparse()}, TypeError, "page_table must be a dense"),
        ({"page_table": TABLE.to("meta")}, ValueError, "page_table is on meta but q"),
        ({"page_table": TABLE[0]}, ValueError, r"page_table must have shape \(2, "),
        ({"page_table": TABLE[:1]}, ValueError, r"page_table must have shape \(2, "),
        ({"page_table": TABLE + 9}, ValueError, r"page_table\[0, 0\] is"),
        ({"key_lengths": [1, 65]}, ValueError, "key_lengths.*page_table's room for 64, got 65"),
        ({"key_lengths": [1] * 9}, ValueError, r"key_lengths must have shape \(2,\)"),
        ({"v": V[1:]}, ValueError, "v has shape"),
        ({"q": Q[..., :16]}, ValueError, "k has head_dim 32"),
        ({"page_table": None}, ValueError, "k has batch size 9"),
    ],
)
def test_refusals(changes, error, words):
    no_launch = taking_launches(lambda _: pytest.fail("a kernel was launched"), INTERPRETER)
    with no_launch, pytest.raises(error, match=words):
        kernels.decode_attention(**{"q": Q, "k": K, "v": V, "page_table": TABLE} | changes)


@pytest.mark.parametrize("lengths", [[2**31 - 1, -(2**31)], [-1000, 1121], [-5, 1120]])
def test_values_that_nothing_checked_lead_to_no_read_outside_a_tensor(lengths):
    """So it is in a CUDA graph. The interpreter raises an error for any such read."""
    q, k, v, table = paged("cpu", 2, 70)
    table[:, ::3] = torch.randint(-(2**31), 2**31, (2, 24))
    table[:, 1], table[:, 2] = -1, len(k)
    lengths = torch.tensor(lengths, dtype=torch.int32)
    assert split_attention._launch(q, k, v, lengths, None, table).isfinite().all()


@pytest.mark.gpu
@pytest.mark.allocator
def test_a_cuda_graph_follows_the_table_and_the_lengths_as_they_change():
    q, k, v, table = paged("cuda", 2, 70)
    lengths = torch.tensor([5, 1000], device="cuda")
    step = partial(kernels.decode_attention, q, k, v, page_table=table, key_lengths=lengths)
    step()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = step()
    table.copy_(table.flip(0, 1))
    lengths += 100
    table[0, 7:] = 2**30
    graph.replay()
    assert_close(result, reference(q, k, v, table, key_lengths=[105, 1100]))


def test_compiled_code_gives_the_same_and_still_checks_the_table(device):
    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    step = torch.compile(kernels.decode_attention, fullgraph=True, dynamic=True, backend=backend)
    for width in (5, 9):
        q, k, v, table = paged(device, 2, width)
        options = {"page_table": table, "key_lengths": torch.tensor([3, 70], device=device)}
        assert torch.equal(step(q, k, v, **options), kernels.decode_attention(q, k, v, **options))
    table[1, 0] = -1
    with pytest.raises(ValueError, match=r"page_table\[1, 0\] is -1"):
        step(q, k, v, **options)


@settings(max_examples=seeds(40), deadline=None, derandomize=True, database=None)
@given(st.integers(1, 40), st.integers(1, 30), st.integers(1, 20), st.booleans(), st.data())
@pytest.mark.slow
def test_random_cases(page, width, group, tma, data):
    lengths = data.draw(st.none() | st.lists(st.integers(0, page * width), min_size=2, max_size=2))
    with interpreting_as(tma=tma):
        check(*paged("cpu", 2, width, page, 24, group, dtype=torch.float32), key_lengths=lengths)


@each_card
@pytest.mark.parametrize("d, dtype", [(128, torch.float16), (256, torch.float32)])
@pytest.mark.slow
def test_the_tiles_compile_and_fit(gpu, d, dtype):
    *tensors, table = paged("meta", 1, 512, d=d, heads=8, kv_heads=2, dtype=dtype)
    call = partial(kernels.decode_attention, *tensors, page_table=table, key_lengths=[99])
    assert max(used.shared for used in compiled_for(gpu, call)) <= models.gpu(gpu).shared_per_block
