from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.layouts import Layout, columns, runs
from tutorlib.models import wavefronts


def _tile(name: str, cols: int, *, spare: int, most: int, width: int = 4) -> Layout:
    requests = {f"{32 // cols} rows": runs(32, cols), "a column": columns(32, cols)}
    space = (32 * cols + spare,)
    return Layout(
        name, ("row", "column"), (32, cols), space, requests, "wavefronts", most, width=width
    )


TASKS = [
    Estimate(
        "count_passes",
        wavefronts([4 * 40 * lane for lane in range(32)]),
        "wavefronts",
        {
            1: ("any padding taken for a cure", "It works only if the stride is odd."),
            4: ("banks counted", "That is how many banks are used. How many lanes want each?"),
            32: ("one bank assumed", "A stride of 40 words does not keep to one bank."),
        },
        within=0,
    ),
    _tile("swizzle_vectors", 8, spare=0, most=4, width=16),
    _tile("pad_narrow", 16, spare=16, most=1),
    _tile("swizzle_narrow", 16, spare=0, most=1),
]
