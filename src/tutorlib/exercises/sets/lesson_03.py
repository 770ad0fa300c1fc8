from tutorlib.exercises.estimates import Estimate
from tutorlib.exercises.layouts import Layout, columns, runs
from tutorlib.models import sectors


def _shared_out(name: str, space: tuple[int, ...], strides: tuple[int, ...]) -> Layout:
    requests = {"one step of the warp": columns(32, 8)}
    return Layout(name, ("lane", "step"), (32, 8), space, requests, "sectors", 4, strides)


TASKS = [
    Estimate(
        "count_sectors",
        sectors([8 * (2 + 3 * lane) for lane in range(32)], 8),
        "sectors",
        {
            8: ("gaps not counted", "The bytes between the lanes' elements are moved too."),
            32: ("a sector for each lane", "Lanes are under 32 bytes apart, so some share one."),
            6: ("lines counted", "Those are 128-byte lines. A sector is 32 bytes."),
            12: ("wrong size of number", "Each element is 8 bytes, not 4."),
        },
        within=0,
    ),
    _shared_out("share_row", space=(256,), strides=(1,)),
    _shared_out("share_tile", space=(8, 32), strides=(1, 1000)),
    Layout(
        "both_ways",
        ("row", "column"),
        domain=(32, 32),
        space=(1024,),
        requests={"reading a row": runs(32, 32), "reading a column": columns(32, 32)},
        unit="sectors",
        most=8,
        width=2,
    ),
]
