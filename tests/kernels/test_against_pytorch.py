"""On a GPU, our error against float64 is at most twice that of PyTorch's own fused attention."""

import pytest
import torch
from support.numerics import attention_reference, causal_or_not, each_dtype, gradients, inputs
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.functional import scaled_dot_product_attention as sdpa

from tutorlib import kernels

pytestmark = pytest.mark.gpu


def fused(q, k, v, causal=False):
    flash = q.dtype != torch.float32 and torch.cuda.get_device_capability() >= (8, 0)
    with sdpa_kernel(SDPBackend.FLASH_ATTENTION if flash else SDPBackend.EFFICIENT_ATTENTION):
        return sdpa(q, k, v, is_causal=causal)


def assert_no_worse(ours, theirs, exact):
    for order in (2, torch.inf):
        mine, rivals = (torch.linalg.vector_norm(x - exact, order) for x in (ours, theirs))
        assert mine <= 2 * rivals, f"{mine / rivals:.2f} times PyTorch's error, in norm {order}"


@each_dtype
@causal_or_not
@pytest.mark.parametrize(
    "d, deterministic", [(64, True), (64, False), (128, True), (128, False), (256, True)]
)
def test_output_and_gradients(either_path, dtype, causal, d, deterministic):
    tensors = inputs("cuda", 4095, d=d, heads=2, dtype=dtype)
    dout = torch.randn_like(tensors[0])
    ours = gradients(kernels.attention, tensors, dout, causal=causal, deterministic=deterministic)
    theirs = gradients(fused, tensors, dout, causal=causal)
    exact = gradients(attention_reference, [x.double() for x in tensors], dout, causal=causal)
    for triple in zip(ours, theirs, exact, strict=True):
        assert_no_worse(*triple)


@each_dtype
@pytest.mark.parametrize("batch, keys", [(1, 32_767), (16, 4095)])
def test_decoding(dtype, batch, keys):
    tensors = inputs("cuda", 1, keys, d=128, batch=batch, heads=8, dtype=dtype)
    ours = kernels.decode_attention(*tensors)
    assert_no_worse(ours, fused(*tensors), attention_reference(*tensors))
