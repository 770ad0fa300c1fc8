"""Pure arithmetic: what a kernel should cost, before anything runs."""

from tutorlib.models.gpus import GPU, GPUS, gpu
from tutorlib.models.residency import Occupancy, occupancy
from tutorlib.models.roofline import Roofline, roofline
from tutorlib.models.traffic import Traffic, attention_traffic, matmul_traffic, softmax_traffic
from tutorlib.models.warp import sectors, wavefronts

__all__ = [
    "GPU",
    "GPUS",
    "Occupancy",
    "Roofline",
    "Traffic",
    "attention_traffic",
    "gpu",
    "matmul_traffic",
    "occupancy",
    "roofline",
    "sectors",
    "softmax_traffic",
    "wavefronts",
]
