"""What one operator does, before any machine has put a price on it."""

from dataclasses import dataclass, field

MATMUL_KINDS = "matmul", "convolution", "attention"
UNKNOWN = "unknown"

# The contents of one storage between two writes: the storage's number, and the writes so far.
Value = tuple[int, int]


@dataclass(frozen=True, eq=False)
class Step:
    """`reads` and `writes` are bytes. `elements` is the size of the result.

    `role` is what it may do in a fused kernel: "matmul", "pointwise", "row", or nothing. A "row"
    step needs rows of `row` elements whole. One that is `joined` is in its predecessor's kernel.
    One that never `fuses` is already a kernel of someone's own. `scratch` is the bytes that it
    allocates and frees again. `variant` sets apart the cases of a kind for which a GPU has a
    different kernel. `blocks` is given for a kernel that may have too few to fill a GPU.
    """

    name: str
    kind: str
    role: str = ""
    flops: int = 0
    precision: str = "fp32"
    variant: str = ""
    elements: int = 0
    row: int = 0
    launches: int = 1
    blocks: int = 0
    joined: bool = False
    fuses: bool = True
    scratch: int = 0
    module: str = ""
    phase: str = "forward"
    reads: dict[Value, int] = field(default_factory=dict)
    writes: dict[Value, int] = field(default_factory=dict)

    @property
    def bytes(self) -> int:
        return sum(self.reads.values()) + sum(self.writes.values())


@dataclass(frozen=True)
class Program:
    """The steps of one call, and the values that outlive it."""

    steps: list[Step]
    kept: frozenset[Value]

    def kernels(self) -> list[list[Step]]:
        """The steps as eager PyTorch launches them."""
        launched: list[list[Step]] = []
        for step in self.steps:
            if not step.joined:
                launched.append([])
            launched[-1].append(step)
        return launched
