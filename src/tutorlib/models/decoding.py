"""What one step of writing text costs a Llama-style model in 16 bits, at best."""

from dataclasses import dataclass

from tutorlib.models import gpus
from tutorlib.models.arguments import Amount, Count, PositiveCount, checked
from tutorlib.models.roofline import roofline

_ITEMSIZE = 2


@checked
@dataclass(frozen=True)
class Decoder:
    """`hidden` is the width of the gated feed-forward layer. The norms' weights are left out.

    With `tied`, the embedding and the output layer are one matrix.
    """

    layers: PositiveCount
    width: PositiveCount
    heads: PositiveCount
    kv_heads: PositiveCount
    hidden: PositiveCount
    vocabulary: Count
    tied: bool = False

    def __post_init__(self) -> None:
        if self.width % self.heads or self.heads % self.kv_heads:
            raise ValueError(f"heads must divide width, and kv_heads must divide heads: {self}")

    @property
    def _kv_width(self) -> int:
        return self.width // self.heads * self.kv_heads

    @property
    def multiplied(self) -> int:
        """The weights that every token meets in a matmul: all but the embedding."""
        layer = self.width * (2 * self.width + 2 * self._kv_width + 3 * self.hidden)
        return self.layers * layer + self.vocabulary * self.width

    @property
    def parameters(self) -> int:
        return self.multiplied + (0 if self.tied else self.vocabulary * self.width)

    @property
    def cache_per_token(self) -> int:
        """In bytes: a key and a value, in every layer."""
        return 2 * self.layers * self._kv_width * _ITEMSIZE


DECODERS = {  # docs/sources.md credits the sizes
    "Llama 3.2 1B": Decoder(16, 2048, 32, 8, 8192, 128_256, tied=True),
    "Llama 2 7B": Decoder(32, 4096, 32, 32, 11_008, 32_000),
    "Llama 3.1 8B": Decoder(32, 4096, 32, 8, 14_336, 128_256),
    "Llama 3.1 70B": Decoder(80, 8192, 64, 8, 28_672, 128_256),
}


@checked
@dataclass(frozen=True)
class DecodeStep:
    """One new token for each of `batch` sequences. `weights` and `cache` are bytes held."""

    batch: PositiveCount
    weights: Count
    cache: Count
    matmul_seconds: Amount
    attention_seconds: Amount
    compute_bound: bool  # of the matmuls with the weights
    fits: bool

    @property
    def seconds(self) -> float:
        return self.matmul_seconds + self.attention_seconds

    @property
    def tokens_per_second(self) -> float:
        return self.batch / self.seconds


@checked
def decode_step(
    model: "str | Decoder", gpu: "str | gpus.GPU", *, batch: PositiveCount, context: Count
) -> DecodeStep:
    """The weights are read once for the whole batch, and each sequence reads its own cache."""
    if not isinstance(model, Decoder):
        if model not in DECODERS:
            raise ValueError(f"model must be a Decoder or one of {', '.join(DECODERS)}: {model!r}")
        model = DECODERS[model]
    roof, cache = roofline(gpu), batch * context * model.cache_per_token
    weights, flops = _ITEMSIZE * model.parameters, 2 * batch * model.multiplied
    return DecodeStep(
        batch=batch,
        weights=weights,
        cache=cache,
        matmul_seconds=roof.time(flops, _ITEMSIZE * model.multiplied),
        attention_seconds=roof.time(4 * batch * context * model.width * model.layers, cache),
        compute_bound=2 * batch / _ITEMSIZE > roof.ridge,
        fits=weights + cache <= gpus.gpu(gpu).memory,
    )
