"""The finished kernels. All take fp16, bf16 and fp32 at any strides, and interpret CPU tensors."""

from typing import TYPE_CHECKING, Any

from tutorlib.runtime.triton_gate import has_triton, require_triton

__all__ = [
    "add_layer_norm",
    "attention",
    "decode_attention",
    "linear_attention",
    "matmul",
    "quantize",
    "quantized_matmul",
    "softmax",
    "transpose",
]

if TYPE_CHECKING or has_triton():
    require_triton()
    from tutorlib.kernels.chunked_attention import linear_attention
    from tutorlib.kernels.fused_layer_norm import add_layer_norm
    from tutorlib.kernels.fused_softmax import softmax
    from tutorlib.kernels.packed_matmul import quantized_matmul
    from tutorlib.kernels.packed_weights import quantize
    from tutorlib.kernels.split_attention import decode_attention
    from tutorlib.kernels.tiled_matmul import matmul
    from tutorlib.kernels.tiled_transpose import transpose
    from tutorlib.kernels.trainable_attention import attention
else:  # the package still imports, and asking for a kernel says what is missing

    def __getattr__(name: str) -> Any:
        if name in __all__:
            require_triton()
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
