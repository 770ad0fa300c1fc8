"""References in float64, and awkward inputs."""

from contextlib import contextmanager
from dataclasses import replace
from unittest.mock import patch

import pytest
import torch
from hypothesis import strategies as st

from tutorlib import models
from tutorlib.measure.device import current_gpu
from tutorlib.runtime import routing
from tutorlib.runtime.resources import planned_launches, resources_of

DTYPES = [torch.float16, torch.bfloat16, torch.float32]
each_dtype = pytest.mark.parametrize("dtype", DTYPES, ids=["fp16", "bf16", "fp32"])

# Two roundings in the 16-bit types; in fp32, the error of a long sum and of the hardware's exp.
RTOL = {torch.float16: 2**-10, torch.bfloat16: 2**-7, torch.float32: 1e-5}


def assert_close(result, expected, *, of_largest=True):
    """Errors are relative to each value and, where terms can cancel, to the largest value."""
    rtol = RTOL[result.dtype]
    smallest_step = torch.finfo(result.dtype).tiny * torch.finfo(result.dtype).eps
    atol = max(smallest_step, 1e-30)
    if of_largest and expected.numel():
        atol += rtol * float(expected.nan_to_num(0).abs().max())
    torch.testing.assert_close(result.double(), expected, rtol=rtol, atol=atol, equal_nan=True)


def softmax_reference(x, scale=1.0, causal=False):
    x = x.double() * scale
    if causal:
        rows, cols = x.shape[-2:]
        visible = torch.ones(rows, cols, dtype=torch.bool, device=x.device).tril(cols - rows)
        x = x.masked_fill(~visible, -torch.inf)
    return x.softmax(-1)


def attention_reference(q, k, v, causal=False, scale=None, key_lengths=None):
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    if key_lengths is None:
        blind = max(q.shape[2] - k.shape[2], 0) if causal else 0  # queries that see no key
        out = softmax_reference(q[:, :, blind:].double() @ k.mT, scale, causal) @ v
        return torch.nn.functional.pad(out, (0, 0, blind, 0))
    cut = [(q[[b]], k[[b], :, :n], v[[b], :, :n]) for b, n in enumerate(key_lengths)]
    return torch.cat([attention_reference(*one, causal, scale) for one in cut])


def gradients(fn, tensors, dout, **options):
    """The output of `fn`, and the gradient of each tensor."""
    leaves = [x.detach().requires_grad_() for x in tensors]
    out = fn(*leaves, **options)
    return out.detach(), *torch.autograd.grad(out, leaves, dout.to(out.dtype))


def linear_reference(q, k, v, causal=False):
    k, v = (x.double().repeat_interleave(q.shape[1] // k.shape[1], 1) for x in (k, v))
    q, k = (torch.nn.functional.elu(x) + 1 for x in (q.double(), k))
    weights = (q @ k.mT).tril(k.shape[2] - q.shape[2] if causal else k.shape[2])
    return (weights / weights.sum(-1, keepdim=True)).nan_to_num(0) @ v


def inputs(device, queries, keys=None, d=32, batch=1, heads=1, kv_heads=None, dtype=torch.float16):
    q = torch.randn(batch, heads, queries, d, device=device).to(dtype)
    shape = 2, batch, kv_heads or heads, queries if keys is None else keys, d
    return q, *torch.randn(shape, device=device).to(dtype)


def skip_unless_it_fits(device, block_m, block_n):
    if device == "cuda" and block_m == block_n == 128 and current_gpu().capability < (8, 0):
        pytest.skip("with no tensor cores, this tile needs more shared memory than a T4 has")


@contextmanager
def interpreting_as(**changes):
    """Launchers plan CPU tensors for a GPU that differs from the interpreter's in these ways."""
    with patch.object(routing, "INTERPRETER", replace(routing.INTERPRETER, **changes)):
        yield


def compiled_for(gpu, call):
    """The resources of every kernel that `call` would launch on a GPU of this name."""
    spec = models.gpu(gpu)
    return [resources_of(launch, spec) for launch in planned_launches(call, spec)]


causal_or_not = pytest.mark.parametrize("causal", [False, True], ids=["full", "causal"])

LAYOUTS = ["contiguous", "transposed", "sliced", "stepped", "expanded"]


def laid_out(layout, *shape, dtype=torch.float16, device="cpu"):
    """A random tensor in this layout. Whatever else its storage holds is NaN."""
    x = torch.randn(shape, device=device).to(dtype)
    if layout == "transposed":
        return x.mT.contiguous().mT
    if layout == "expanded":
        return x[..., :1, :].expand(shape)
    if layout == "contiguous":
        return x
    rows, cols = shape[-2:]
    parent = x.new_full((*shape[:-2], 2 * rows + 3, 2 * cols + 3), torch.nan)
    step = 2 if layout == "stepped" else 1
    return parent[..., 1::step, 1::step][..., :rows, :cols].copy_(x)


def drawn(data, *shapes, dtype=torch.float16):
    """A tensor of each shape, in a layout that Hypothesis chooses."""
    return [laid_out(data.draw(st.sampled_from(LAYOUTS)), *shape, dtype=dtype) for shape in shapes]


def far_apart(device):
    """A (3, 16) view whose last row lies past offset 2**31. The gaps are never touched."""
    storage = torch.empty(2**31 + 16, dtype=torch.float16, device=device)
    return storage.as_strided((3, 16), (2**30, 1)).copy_(torch.randn(3, 16))
