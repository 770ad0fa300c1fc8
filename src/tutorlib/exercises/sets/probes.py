"""Long and thin inputs, which show a fixed size or a narrow index at little cost."""

from collections.abc import Callable

from tutorlib.exercises.runs import Draw, Inputs
from tutorlib.exercises.sets.shapes import Cases

Shape = tuple[int, ...]
VOCABULARY = 50_257  # GPT-2's: more than 16 bits can index
MANY = 70_001  # more programs than a grid can have, except along its first axis
TOKENS = 1100
LONG = "a long sequence"


def of(make: Callable[..., Inputs], shapes: dict[str, Shape], huge: Shape | None = None) -> Cases:
    """`make(draw, *shape)` gives one input. The `huge` one has addresses, and no values."""

    def probes(draw: Draw) -> dict[str, Inputs]:
        with_values = {label: make(draw, *shape) for label, shape in shapes.items()}
        return with_values | ({"a huge input": make(Draw(0, "meta"), *huge)} if huge else {})

    return probes


def alike(count: int) -> Callable[..., Inputs]:
    return lambda draw, *shape: draw.several(count, *shape)


def vectors(make: Callable[..., Inputs]) -> Cases:
    return of(make, {"a long vector": (MANY,)}, huge=(2**29 + 3,))


def rows(make: Callable[..., Inputs], *, longest: int = VOCABULARY, most: int = MANY) -> Cases:
    return of(make, {"very long rows": (2, longest), "very many rows": (most, 3)})


def matrices(make: Callable[..., Inputs]) -> Cases:
    shapes = {"a wide matrix": (5, 40_001), "a tall matrix": (40_001, 5)}
    return of(make, shapes, huge=(12_001, 9_001))


def products(make: Callable[..., Inputs]) -> Cases:
    """`make` takes M, N and K."""
    shapes = {"a long sum": (9, 13, 4201), "many rows": (9001, 13, 5), "many columns": (9, 9001, 5)}
    return of(make, shapes, huge=(12_001, 9_001, 24))


def sequences(make: Callable[..., Inputs]) -> Cases:
    """`make` takes n and d."""
    return of(make, {LONG: (TOKENS, 64)})
