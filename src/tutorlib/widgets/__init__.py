"""The lessons' widgets: each joins a model, a trace or a recording to a view."""

from tutorlib.widgets.attention import backward_schemes, chunks, decoding, pipeline
from tutorlib.widgets.explorers import attention_explorer, matmul_explorer
from tutorlib.widgets.memory import banks, latency_hiding, ridge_walk, sectors
from tutorlib.widgets.training import training_step
from tutorlib.widgets.walks import online_softmax, programs
from tutorlib.widgets.warps import threads
from tutorlib.widgets.whole_models import amdahl, energy, resource_map
from tutorlib.widgets.widths import weight_bits

__all__ = [
    "amdahl",
    "attention_explorer",
    "backward_schemes",
    "banks",
    "chunks",
    "decoding",
    "energy",
    "latency_hiding",
    "matmul_explorer",
    "online_softmax",
    "pipeline",
    "programs",
    "resource_map",
    "ridge_walk",
    "sectors",
    "threads",
    "training_step",
    "weight_bits",
]
