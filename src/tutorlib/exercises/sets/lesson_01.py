from tutorlib.exercises.estimates import Estimate
from tutorlib.models.units import MIB

_ROW = 4096 * 2
_WEIGHTS = 4096 * _ROW
_ONE_LOAD = 132 * 8 * 32 * 4 / 400  # bytes a nanosecond are GB/s

TASKS = [
    Estimate(
        "fits_in_l2",
        (40 * MIB - _WEIGHTS) / (2 * _ROW),
        "rows",
        {
            (40 * MIB - _WEIGHTS) / _ROW: ("output not counted", "Writes pass through L2 too."),
            40 * MIB / (2 * _ROW): ("weights not counted", "The weights take most of the room."),
            (40e6 - _WEIGHTS) // (2 * _ROW): ("MB taken for MiB", "A MiB is 1,048,576 bytes."),
        },
        within=0,
    ),
    Estimate(
        "chase_time",
        1e6 * (0.75 * 250 + 0.25 * 650) / 1.75e9 * 1e3,
        "milliseconds",
        {
            (250 + 650) / 2 / 1.75: ("plain average", "Three hops in four stop at L2."),
            0.75 * 250 + 0.25 * 650: ("cycles taken for time", "Divide the cycles by the clock."),
            (0.25 * 250 + 0.75 * 650) / 1.75: ("shares swapped", "Three hops in four stop at L2."),
            (250 + 0.25 * 650) / 1.75: ("L2 counted twice", "The 650 cycles are the whole trip."),
        },
    ),
    Estimate(
        "littles_law",
        2 * _ONE_LOAD,
        "GB/s",
        {
            _ONE_LOAD: ("one load a thread", "Each thread has two loads in flight."),
            2 * _ONE_LOAD / 32: ("warps taken for threads", "Each warp has 32 threads."),
            2 * _ONE_LOAD / 132: ("one SM counted", "All the SMs load at once."),
            3000: ("peak assumed", "The peak needs enough bytes in flight. Are there enough?"),
        },
    ),
]
