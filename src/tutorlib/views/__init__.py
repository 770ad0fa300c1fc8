"""Tables, charts and diagrams. They draw the data that they are given and measure nothing."""

from tutorlib.views.analyses import costs, energy, fusion
from tutorlib.views.charts import bars, lines, roofline, stacked_bars
from tutorlib.views.encodings import pages, rounding
from tutorlib.views.gantt import timelines
from tutorlib.views.lanes import banks, sectors, tile_banks
from tutorlib.views.listings import line_costs
from tutorlib.views.schedules import cache_splits
from tutorlib.views.sketches import hierarchy, machine, round_trips
from tutorlib.views.steps import memory, memory_over_time, remedies
from tutorlib.views.text import quantity, source, table
from tutorlib.views.traces import accesses, score_tiles

__all__ = [
    "accesses",
    "banks",
    "bars",
    "cache_splits",
    "costs",
    "energy",
    "fusion",
    "hierarchy",
    "line_costs",
    "lines",
    "machine",
    "memory",
    "memory_over_time",
    "pages",
    "quantity",
    "remedies",
    "roofline",
    "round_trips",
    "rounding",
    "score_tiles",
    "sectors",
    "source",
    "stacked_bars",
    "table",
    "tile_banks",
    "timelines",
]
