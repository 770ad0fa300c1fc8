"""A GPU's autocast, for meta tensors, which PyTorch's own leaves alone.

Its switches are PyTorch's. The lists are those of `ATen/autocast_mode.h`, as a test checks.
"""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

import torch
from torch import Tensor
from torch.utils._pytree import tree_map_only

from tutorlib.model_cost.calls import tensors

IN_16_BITS = str.split("""
    _convolution conv1d conv2d conv3d conv_tbc conv_transpose1d conv_transpose2d conv_transpose3d
    convolution prelu addmm addmv addr matmul einsum mm mv linalg_vecdot linear addbmm baddbmm bmm
    chain_matmul linalg_multi_dot _thnn_fused_lstm_cell _thnn_fused_gru_cell lstm_cell gru_cell
    rnn_tanh_cell rnn_relu_cell _scaled_dot_product_flash_attention scaled_dot_product_attention
""")
IN_FP32 = str.split("""
    acos asin cosh erfinv exp expm1 log log10 log2 log1p reciprocal rsqrt sinh tan pow softplus
    layer_norm native_layer_norm group_norm frobenius_norm nuclear_norm cosine_similarity
    poisson_nll_loss cosine_embedding_loss nll_loss nll_loss2d hinge_embedding_loss kl_div l1_loss
    smooth_l1_loss huber_loss mse_loss margin_ranking_loss multilabel_margin_loss soft_margin_loss
    triplet_margin_loss multi_margin_loss binary_cross_entropy_with_logits dist pdist cdist renorm
    logsumexp upsample_nearest1d _upsample_nearest_exact1d upsample_nearest2d
    _upsample_nearest_exact2d upsample_nearest3d _upsample_nearest_exact3d upsample_linear1d
    upsample_bilinear2d _upsample_bilinear2d_aa upsample_trilinear3d upsample_bicubic2d
    _upsample_bicubic2d_aa
""")
WITH_AN_FP32_RESULT = str.split("""
    prod softmax log_softmax cumprod cumsum linalg_vector_norm linalg_matrix_norm sum
""")
IN_THE_WIDEST = str.split("""
    addcdiv addcmul atan2 bilinear cross dot vdot grid_sampler index_put tensordot scatter_add
""")
OPERATORS = *IN_16_BITS, *IN_FP32, *WITH_AN_FP32_RESULT, *IN_THE_WIDEST


def _is_eligible(x: Tensor) -> bool:
    return x.is_meta and x.is_floating_point() and x.dtype != torch.float64


class Autocast:
    """Casts an operator's arguments. A weight's cast is kept until the outermost region ends."""

    def __init__(self) -> None:
        self._casts: dict[int, tuple[Tensor, Tensor]] = {}

    def arguments(self, name: str, given: dict[str, Any]) -> dict[str, Any]:
        eligible = list(filter(_is_eligible, tensors(given)))
        if not torch.is_autocast_enabled("cuda") or not eligible:
            return given
        if name in WITH_AN_FP32_RESULT:
            return given | {"dtype": given["dtype"] or torch.float32}
        widest = name in IN_THE_WIDEST and any(x.dtype == torch.float32 for x in eligible)
        dtype = torch.float32 if widest or name in IN_FP32 else torch.get_autocast_dtype("cuda")
        return dict(tree_map_only(Tensor, partial(self._cast, dtype), given))

    def _cast(self, dtype: torch.dtype, x: Tensor) -> Tensor:
        if not _is_eligible(x) or x.dtype == dtype:
            return x
        is_a_weight = x.dtype == torch.float32 and x.requires_grad and x.is_leaf
        if not is_a_weight or x._is_view() or not torch.is_autocast_cache_enabled():
            return x.to(dtype)
        if id(x) not in self._casts:
            self._casts[id(x)] = x, x.to(dtype)
        return self._casts[id(x)][1]

    @contextmanager
    def suspended(self) -> Iterator[None]:
        """What an operator is made of is not cast again."""
        before = torch.is_autocast_enabled("cuda")
        torch.set_autocast_enabled("cuda", False)
        try:
            yield
        finally:
            torch.set_autocast_enabled("cuda", before)

    @contextmanager
    def switches(self) -> Iterator[None]:
        """Every region of autocast is the GPU's, even where there is none, or it names the CPU."""
        begin = torch.autocast.__init__

        def begin_on_a_gpu(
            region: Any,
            device_type: str,
            dtype: Any = None,
            enabled: bool = True,
            *a: Any,
            **k: Any,
        ) -> None:
            if device_type == "cpu" and enabled:  # a checkpoint turns the CPU's off, to no effect
                device_type, dtype = "cuda", dtype or torch.get_autocast_dtype("cpu")
            begin(region, _as_a_gpu(device_type), dtype, enabled, *a, **k)

        changes = [
            (torch.autocast, "__init__", begin_on_a_gpu),
            (torch, "clear_autocast_cache", self._casts.clear),
            (torch, "is_autocast_enabled", _for_a_gpu(torch.is_autocast_enabled)),
            (torch, "get_autocast_dtype", _for_a_gpu(torch.get_autocast_dtype)),
            (torch.amp, "is_autocast_available", _for_a_gpu(torch.amp.is_autocast_available)),
            (torch.cuda.amp.common, "amp_definitely_not_available", lambda: False),
            (torch.cuda, "is_bf16_supported", lambda *_, **__: True),
        ]
        with ExitStack() as stack:
            stack.callback(self._casts.clear)
            if torch.is_autocast_enabled("cpu"):  # round the call of analyze itself
                outer = torch.get_autocast_dtype("cpu")
                stack.enter_context(torch.autocast("cpu", enabled=False))
            else:
                outer = None
            for change in changes:
                stack.enter_context(patch.object(*change))
            if outer:
                stack.enter_context(torch.autocast("cuda", outer))
            yield


def _as_a_gpu(device_type: str) -> str:
    return "cuda" if device_type == "meta" else device_type


def _for_a_gpu(question: Callable[..., Any]) -> Callable[..., Any]:
    return lambda device_type="cuda": question(_as_a_gpu(device_type))
