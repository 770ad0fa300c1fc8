"""Long and thin inputs, which show a fixed size or a narrow index at little cost."""

from collections.abc import Callable, Mapping

from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets.shapes import Cases

Shape = tuple[int, ...]
VOCABULARY = 50_257  # GPT-2's: more than 16 bits can index
MANY = 70_001  # more programs than a grid can have, except along its first axis
TOKENS = 1100
LONG = "a long sequence"


def of(
    make: Callable[..., Inputs], shapes: Mapping[str, Shape], huge: Shape | None = None
) -> Cases:
    """`make(draw, *shape)` gives one input. The `huge` one has addresses, and no values."""

    def probes(draw: Draw) -> dict[str, Inputs]:
        with_values = {label: make(draw, *shape) for label, shape in shapes.items()}
        return with_values | ({"a huge input": make(Draw(0, "meta"), *huge)} if huge else {})

    return probes


def alike(count: int) -> Callable[..., Inputs]:
    return lambda draw, *shape: draw.several(count, *shape)


def _edges(shapes: list[Shape]) -> dict[str, Shape]:
    """Sizes at which a tile is just full, or just begun, or a launcher may change its plan."""
    return {f"awkward sizes, {number}": shape for number, shape in enumerate(shapes, 1)}


def vectors(make: Callable[..., Inputs]) -> Cases:
    edges = _edges([(n,) for n in (2, 6, 128, 255, 513, 1024, 1025, 4098, 12_288)])
    return of(make, edges | {"a long vector": (MANY,)}, huge=(2**29 + 3,))


def rows(make: Callable[..., Inputs], *, longest: int = VOCABULARY, most: int = MANY) -> Cases:
    edges = _edges([(1, 2), (33, 16), (3, 33), (9, 256), (2, 257), (2, 1025), (3, 1536)])
    return of(make, edges | {"very long rows": (2, longest), "very many rows": (most, 3)})


def matrices(make: Callable[..., Inputs]) -> Cases:
    edges = _edges([(1, 1), (2, 3), (33, 33), (65, 16), (31, 257), (600, 300)])
    thin = {"a wide matrix": (5, 40_001), "a tall matrix": (40_001, 5)}
    return of(make, edges | thin, huge=(12_001, 9_001))


def products(make: Callable[..., Inputs]) -> Cases:
    """`make` takes M, N and K."""
    edges = _edges([(17, 65, 16), (33, 33, 33), (3, 5, 257), (600, 200, 5)])
    thin = {"a long sum": (9, 13, 4201), "many rows": (4201, 13, 9), "many columns": (9, 4201, 9)}
    return of(make, edges | thin, huge=(12_001, 9_001, 24))


def sequences(make: Callable[..., Inputs]) -> Cases:
    """`make` takes n and d."""
    edges = _edges([(2, 16), (8, 64), (17, 32), (65, 16), (96, 64), (129, 32)])
    return of(make, edges | {LONG: (TOKENS, 64)})
