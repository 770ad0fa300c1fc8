"""Pure arithmetic: what a kernel should cost, before anything runs."""

from tutorlib.models.accelerators import KPU_T256, Hardware
from tutorlib.models.decoding import DECODERS, Decoder, DecodeStep, decode_step
from tutorlib.models.gpus import GPU, GPUS, gpu
from tutorlib.models.residency import Occupancy, occupancy
from tutorlib.models.roofline import Roofline, roofline
from tutorlib.models.timelines import Timeline, timeline
from tutorlib.models.traffic import (
    Traffic,
    attention_backward_traffic,
    attention_traffic,
    matmul_traffic,
    softmax_traffic,
)
from tutorlib.models.transformer import Transformer
from tutorlib.models.warp import sectors, wavefronts

__all__ = [
    "DECODERS",
    "GPU",
    "GPUS",
    "KPU_T256",
    "DecodeStep",
    "Decoder",
    "Hardware",
    "Occupancy",
    "Roofline",
    "Timeline",
    "Traffic",
    "Transformer",
    "attention_backward_traffic",
    "attention_traffic",
    "decode_step",
    "gpu",
    "matmul_traffic",
    "occupancy",
    "roofline",
    "sectors",
    "softmax_traffic",
    "timeline",
    "wavefronts",
]
