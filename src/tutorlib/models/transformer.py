"""What a stack of Transformer blocks holds and does, by formula. Lesson 13 derives each line."""

from dataclasses import dataclass

from tutorlib.models.arguments import Count, PositiveCount, checked


@checked
@dataclass(frozen=True, kw_only=True)
class Transformer:
    """`depth` blocks with feed-forward layers of 4 × `width`, on one batch.

    An embedding of `vocabulary` rows counts among the weights. There is no output layer.
    """

    width: PositiveCount
    heads: PositiveCount
    depth: PositiveCount
    length: PositiveCount
    batch: PositiveCount
    vocabulary: Count = 0

    @property
    def parameters(self) -> int:
        """Biases and the norms' weights are left out."""
        return 12 * self.width**2 * self.depth + self.vocabulary * self.width

    def flops(self) -> dict[str, int]:
        """Of the forward pass's matmuls, with no mask."""
        times = self.batch * self.length * self.depth
        return {
            "feed-forward": times * 16 * self.width**2,
            "projections": times * 8 * self.width**2,
            "attention": times * 4 * self.length * self.width,
        }

    def training_memory(self, *, tiled: bool, checkpoint: bool = False) -> dict[str, int]:
        """Bytes at the peak of a step of Adam in fp32, by what they hold."""
        row = 4 * self.batch * self.length  # the bytes of one number for each token
        scores, whole_blocks = (
            0 if tiled else self.heads * self.length,
            1 if checkpoint else self.depth,
        )
        return {
            "weights": 4 * self.parameters,
            "gradients and Adam": 12 * self.parameters,
            "activations": row * self.width * (16 * whole_blocks + self.depth - whole_blocks),
            "attention weights": row * scores * whole_blocks,
            "working space": row * max(4 * self.width, 3 * scores - 8 * self.width),
        }
