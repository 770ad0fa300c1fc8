"""Packed weights, and the matmul that takes them."""

from functools import partial

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from support.numerics import (
    LAYOUTS,
    assert_close,
    compiled_for,
    drawn,
    each_dtype,
    far_apart,
    interpreting_as,
    laid_out,
)
from support.repeats import each_card, seeds

from tutorlib import kernels, models, trace
from tutorlib.kernels import packed_weights
from tutorlib.measure.fingerprint import signature
from tutorlib.runtime.routing import INTERPRETER, taking_launches

pytestmark = [pytest.mark.any_triton, pytest.mark.memcheck]

GROUPS = [16, 32, 64, 128, 192, 512]
each_width = pytest.mark.parametrize("bits", [4, 8])


@pytest.fixture(autouse=True)
def room_to_split():
    with interpreting_as(sms=2):
        yield


def problem(device, m, n, k, dtype=torch.float16, **options):
    x, weight = (torch.randn(rows, k, device=device).to(dtype) for rows in (m, n))
    return x, kernels.quantize(weight, **options)


def check(x, packed):
    result = kernels.quantized_matmul(x, packed)
    assert result.dtype == x.dtype and result.is_contiguous()
    assert_close(result, x.double() @ packed.dequantize().double().T)


def assert_within_half_a_step(weight, bits, group):
    back = kernels.quantize(weight, bits, group).dequantize()
    assert (back.shape, back.dtype, back.device) == (weight.shape, weight.dtype, weight.device)
    kind, groups = torch.finfo(weight.dtype), weight.double().unflatten(1, (-1, group))
    largest = groups.abs().amax(2, keepdim=True)
    step = largest / (2 ** (bits - 1) - 1) * (1 + kind.eps) + kind.tiny * kind.eps
    assert ((back.view_as(groups) - groups).abs() <= step / 2 + kind.eps * largest).all()


@each_dtype
@each_width
@pytest.mark.parametrize("group", [16, 128, 192, 384])
def test_each_weight_is_within_half_a_step_of_its_own_group(device, dtype, bits, group):
    weight = torch.randn(9, 384, device=device) * torch.logspace(-6, 3, 9, device=device)[:, None]
    weight[:, 200] *= 10
    assert_within_half_a_step(weight.to(dtype), bits, group)


@each_dtype
@each_width
def test_zeros_and_the_ends_of_the_range(device, dtype, bits):
    kind = torch.finfo(dtype)
    sizes = torch.tensor([0, kind.tiny * kind.eps, kind.tiny, kind.max], dtype=torch.float64)
    weight = sizes[:, None] * torch.linspace(-1, 1, 32, dtype=torch.float64)
    assert_within_half_a_step(weight.to(device, dtype), bits, 32)


@each_dtype
@each_width
def test_every_integer_comes_back_exactly_from_every_place(device, dtype, bits):
    top = 2 ** (bits - 1) - 1
    weight = (torch.arange(2 * top + 1)[:, None] + torch.arange(64)) % (2 * top + 1) - top
    weight = torch.nn.functional.pad(weight, (0, 64), value=top).to(device, dtype)  # a scale of 1
    packed = kernels.quantize(weight, bits, 128)
    assert torch.equal(packed.dequantize(), weight)
    identity = torch.eye(128, device=device, dtype=dtype)
    assert torch.equal(kernels.quantized_matmul(identity, packed), weight.T)


@each_width
def test_it_holds_and_reads_only_the_bits_and_the_scales(bits):
    x, packed = problem("cpu", 3, 128, 2048, bits=bits)
    assert packed.shape == (128, 2048) and packed.nbytes == 128 * 2048 * (bits + 16 / 128) / 8
    accesses = trace(kernels.quantized_matmul, x, packed).accesses
    read = sum(each.nbytes for each in accesses if each.argument.name in ("words", "scales"))
    assert read == packed.nbytes


def test_a_recording_tells_weights_of_different_shapes_apart():
    calls = (partial(kernels.quantized_matmul, *problem("cpu", 1, n, 128)) for n in (2, 3))
    assert len({signature(call).call for call in calls}) == 2


def test_a_large_weight_is_rounded_in_slabs(monkeypatch):
    weight = torch.randn(7, 128)
    whole = kernels.quantize(weight).dequantize()
    monkeypatch.setattr(packed_weights, "_SLAB", 300)
    assert torch.equal(kernels.quantize(weight).dequantize(), whole)


@each_dtype
@each_width
@pytest.mark.parametrize("m, n, k", [(1, 1, 128), (16, 65, 384), (17, 3, 2432), (130, 70, 256)])
def test_sizes_around_a_tile_and_a_split(device, dtype, bits, m, n, k):
    check(*problem(device, m, n, k, dtype, bits=bits))


@each_width
@pytest.mark.parametrize(
    "group, k", [(16, 48), (32, 320), (192, 576), (512, 1024), (1088, 1088), (64, 2112)]
)
def test_group_sizes(device, bits, group, k):
    check(*problem(device, 5, 33, k, bits=bits, group=group))


@pytest.mark.gpu
@each_dtype
@each_width
@pytest.mark.parametrize("m, n, k", [(1, 4096, 14_336), (16, 18_944, 3584), (500, 4097, 4096)])
def test_a_large_layer_is_as_accurate_as_cublas_and_the_same_on_every_run(dtype, bits, m, n, k):
    x, packed = problem("cuda", m, n, k, dtype, bits=bits)
    ours, weight = kernels.quantized_matmul(x, packed), packed.dequantize()
    exact = x.double() @ weight.double().T
    assert_close(ours, exact)
    assert (ours - exact).norm() <= 2 * (x @ weight.T - exact).norm()
    assert all(torch.equal(ours, kernels.quantized_matmul(x, packed)) for _ in range(5))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_any_layout(device, layout):
    x, weight = laid_out(layout, 2, 3, 96, device=device), laid_out(layout, 20, 96, device=device)
    packed = kernels.quantize(weight, group=32)
    from_a_copy = kernels.quantize(weight.contiguous(), group=32)
    assert torch.equal(packed.dequantize(), from_a_copy.dequantize())
    check(x, packed)
    check(x[1, 1], packed)


@pytest.mark.parametrize("m, n, k", [(0, 4, 128), (4, 0, 128), (4, 4, 0)])
def test_nothing_to_multiply(device, m, n, k):
    check(*problem(device, m, n, k))


def test_offsets_past_32_bits(device):
    x = far_apart(device)
    check(x, kernels.quantize(x, group=16))


def test_nan_and_infinity_stay_in_their_own_rows(device):
    x, packed = problem(device, 4, 20, 128)
    x[1, 7], x[2, 100] = torch.nan, torch.inf
    result = kernels.quantized_matmul(x, packed)
    assert result.isfinite().sum(1).tolist() == [20, 0, 0, 20]


@settings(max_examples=seeds(40), deadline=None, derandomize=True, database=None)
@given(st.integers(1, 40), st.integers(1, 140), st.sampled_from(GROUPS), st.data())
@pytest.mark.slow
def test_random_cases_by_pointers_and_by_descriptors(m, n, group, data):
    groups, bits = data.draw(st.integers(1, 2560 // group)), data.draw(st.sampled_from([4, 8]))
    x, weight = drawn(data, (m, groups * group), (n, groups * group))
    with interpreting_as(tma=data.draw(st.booleans())):
        check(x, kernels.quantize(weight, bits, group))


W = torch.ones(4, 128)
PACKED = kernels.quantize(W)


@pytest.mark.parametrize(
    "call, error, words",
    [
        (lambda: kernels.quantize(W.int()), TypeError, "weight must be float16"),
        (lambda: kernels.quantize(W[0]), ValueError, "weight must have 2 dimensions"),
        (lambda: kernels.quantize(W / 0), ValueError, "weight holds NaN or infinity"),
        (lambda: kernels.quantize(W * torch.nan), ValueError, "weight holds NaN or infinity"),
        (lambda: kernels.quantize(W, bits=3), ValueError, "bits must be 4 or 8, got 3"),
        (lambda: kernels.quantize(W, bits=4.0), TypeError, "bits must be an integer"),
        (lambda: kernels.quantize(W, group=None), TypeError, "group must be an integer"),
        (lambda: kernels.quantize(W, group=0), ValueError, "group must be 16, 32 or a positive"),
        (lambda: kernels.quantize(W, group=-32), ValueError, "group must be 16, 32 or a positive"),
        (lambda: kernels.quantize(W, group=8), ValueError, "group.*multiple of 64, got 8"),
        (lambda: kernels.quantize(W, group=192), ValueError, "group must divide weight's 128"),
        (lambda: kernels.quantized_matmul(W, W), TypeError, "packed must be a result of quantize"),
        (lambda: kernels.quantized_matmul(W.long(), PACKED), TypeError, "x must be float16"),
        (lambda: kernels.quantized_matmul(W.half(), PACKED), TypeError, "packed is torch.float32"),
        (lambda: kernels.quantized_matmul(W, PACKED.to("meta")), ValueError, "packed is on meta"),
        (lambda: kernels.quantized_matmul(W.T, PACKED), ValueError, "x has shape.*128 columns"),
        (lambda: kernels.quantized_matmul(W[0, 0], PACKED), ValueError, r"x has shape \(\)"),
        (lambda: kernels.quantized_matmul(W, PACKED._replace(bits=8)), ValueError, "packed has"),
    ],
)
def test_refusals(call, error, words):
    no_launch = taking_launches(lambda _: pytest.fail("a kernel was launched"), INTERPRETER)
    with no_launch, pytest.raises(error, match=words):
        call()


def test_a_layers_weight_is_taken_as_it_is_and_a_gradient_for_x_is_refused():
    layer, x = torch.nn.Linear(128, 5, bias=False), torch.randn(2, 128, requires_grad=True)
    packed = kernels.quantize(layer.weight)
    assert not packed.dequantize().requires_grad
    with pytest.raises(NotImplementedError, match="x requires grad"):
        kernels.quantized_matmul(x, packed)
    with torch.no_grad():
        check(x, packed)


def test_autocast(device):
    x, packed = problem(device, 3, 20, 128, torch.float32)
    with torch.autocast(device, torch.float16):
        result = kernels.quantized_matmul(x, packed)
    assert result.dtype == torch.float16
    assert_close(result, x.double() @ packed.dequantize().double().T)


def test_it_compiles_with_symbolic_sizes(device):
    def layer(x, packed):
        return kernels.quantized_matmul(2 * x, packed).relu()

    torch.compiler.reset()
    backend = "inductor" if device == "cuda" else "aot_eager"
    compiled = torch.compile(layer, fullgraph=True, dynamic=True, backend=backend)
    for m, bits, group in ((3, 4, 128), (9, 4, 128), (9, 8, 32)):
        x, packed = problem(device, m, 20, 256, bits=bits, group=group)
        assert torch.equal(compiled(x, packed), layer(x, packed))


@pytest.mark.gpu
@pytest.mark.allocator
def test_a_cuda_graph_replays_it_on_new_values():
    x, packed = problem("cuda", 4, 256, 4096)
    check(x, packed)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        result = kernels.quantized_matmul(x, packed)
    x.normal_()
    graph.replay()
    assert torch.equal(result, kernels.quantized_matmul(x, packed))


@each_card
@each_width
@pytest.mark.parametrize(
    "m, group, dtype",
    [(m, 16, torch.float16) for m in (1, 32, 64, 512)] + [(512, 32, torch.float32)],
)
@pytest.mark.slow
def test_the_tiles_compile_and_fit(gpu, bits, m, group, dtype):
    x, packed = problem("meta", m, 1024, 4096, dtype, bits=bits, group=group)
    for used in compiled_for(gpu, partial(kernels.quantized_matmul, x, packed)):
        assert used.shared <= models.gpu(gpu).shared_per_block and not used.spilled


@each_width
@pytest.mark.parametrize("gpu", ["RTX 4090", "H100"])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.slow
def test_no_weight_is_converted_or_moved_between_threads(bits, gpu, dtype):
    call = partial(kernels.quantized_matmul, *problem("meta", 16, 1024, 4096, dtype, bits=bits))
    loop = compiled_for(gpu, call)[0].inner_loop
    assert not {"I2F", "I2FP", "SHFL", "STSM"} & set(loop)
    assert loop["STS"] <= 1  # which hands round the scales
