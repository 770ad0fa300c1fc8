"""A call of each public kernel, and bad calls that differ from it in one thing."""

from dataclasses import dataclass, field

import torch

from support.numerics import attention_reference, linear_reference, softmax_reference
from tutorlib import kernels
from tutorlib.runtime.errors import KernelRuleError


@dataclass(frozen=True)
class Case:
    kernel: object
    reference: object
    shapes: tuple
    options: dict = field(default_factory=dict)

    def inputs(self, device, shift=0):
        """New random tensors, each `shift` elements into its storage."""
        flat = [torch.randn(shift + torch.Size(s).numel(), device=device) for s in self.shapes]
        return [x.half()[shift:].view(s) for x, s in zip(flat, self.shapes, strict=True)]

    def __call__(self, *tensors):
        return self.kernel(*tensors, **self.options)

    def exact(self, *tensors):
        return self.reference(*(x.double() for x in tensors), **self.options)


def layer_norm_reference(x, residual, weight, bias):
    return torch.nn.functional.layer_norm(x + residual, weight.shape, weight, bias)


SMALL, WIDE, CACHE = (1, 2, 70, 64), (8, 16, 256, 128), (1, 2, 2000, 64)
CAUSAL = {"causal": True}
CASES = {
    "softmax": Case(kernels.softmax, softmax_reference, ((3, 48, 64),), {"scale": 0.5}),
    "transpose": Case(kernels.transpose, torch.t, ((48, 80),)),
    "matmul": Case(kernels.matmul, torch.matmul, ((96, 64), (64, 80))),
    "add_layer_norm": Case(
        kernels.add_layer_norm, layer_norm_reference, ((5, 96), (5, 96), (96,), (96,))
    ),
    "attention": Case(kernels.attention, attention_reference, (SMALL,) * 3, CAUSAL),
    "wide attention": Case(kernels.attention, attention_reference, (WIDE,) * 3, CAUSAL),
    "grouped attention": Case(
        kernels.attention, attention_reference, ((1, 8, 70, 64), SMALL, SMALL), CAUSAL
    ),
    "decode": Case(kernels.decode_attention, attention_reference, ((1, 8, 1, 64), CACHE, CACHE)),
    "linear": Case(kernels.linear_attention, linear_reference, (CACHE,) * 3, CAUSAL),
}


def refusals_after_good_calls(device):
    """Each is (good call, bad call, error, words), with one shape for both calls."""
    q, k, v = CASES["decode"].inputs(device)
    lengths = torch.tensor([5], device=device, dtype=torch.int32)

    def call(kernel, *tensors, **options):
        return lambda: kernel(*tensors, **options)

    def freed(x):
        x = x.clone()
        x.untyped_storage().resize_(0)
        return x

    attend, decode = kernels.attention, kernels.decode_attention
    plain = call(decode, q, k, v)
    yield plain, call(decode, q, k, v.view(torch.int16)), TypeError, "v must be float16"
    yield plain, call(decode, q, k, v.view(torch.bfloat16)), TypeError, "v is torch.bfloat16"
    yield plain, call(decode, q, k, v.clone().requires_grad_()), NotImplementedError, "v requires"
    yield plain, call(decode, q, freed(k), v), TypeError, "k has no memory"
    yield plain, call(decode, q, k.to_sparse(), v), TypeError, "k must be a dense"
    yield plain, call(decode, q, k, v[:, :, 1:]), ValueError, "v has shape"
    scaled = call(decode, q, k, v, scale=1.0)
    yield scaled, call(decode, q, k, v, scale=float("nan")), ValueError, "must be finite"
    tiled = call(attend, q, k, v, block_m=16)
    yield tiled, call(attend, q, k, v, block_m=16.0), KernelRuleError, "block_m must be"
    leaf = q.clone().requires_grad_()
    trained = call(attend, leaf, k, v, block_m=16)
    yield trained, call(attend, leaf, k, v, block_m=16.0), KernelRuleError, "block_m must be"
    yield trained, call(attend, leaf, k, v.float(), block_m=16), TypeError, "v is torch.float32"
    yield trained, call(attend, leaf, k, None, block_m=16), TypeError, "v must be a torch.Tensor"
    listed = call(decode, q, k, v, key_lengths=[5])
    yield listed, call(decode, q, k, v, key_lengths=[2001]), ValueError, "got 2001"
    if device == "cuda":
        yield plain, call(decode, q, k.cpu(), v), ValueError, "k is on cpu"
        ragged = call(decode, q, k, v, key_lengths=lengths)
        yield ragged, call(decode, q, k, v, key_lengths=lengths + 2000), ValueError, "got 2005"
