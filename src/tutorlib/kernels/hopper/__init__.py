"""Fast paths for Hopper GPUs, and the rules for when a launcher takes one.

They are written in Gluon, a lower-level language that ships inside Triton. Its interface changes
between releases, so their files are imported on first use, and only on a release that ran them.
"""

from dataclasses import dataclass, replace

import torch
import triton

from tutorlib.kernels.tiles import describable
from tutorlib.models import GPU
from tutorlib.runtime.fast_path import FastPath
from tutorlib.runtime.routing import target_for

TRITON_RELEASES = ("3.6", "3.8")
CONSUMER_ROWS = 64  # the height of one wgmma

_RINGS, _JOBS = f"{__name__}.rings", f"{__name__}.jobs"
ATTENTION = FastPath(f"{__name__}.softmax_attention", helpers=(_RINGS, _JOBS))
GRADIENTS = FastPath(f"{__name__}.attention_gradients", helpers=(_RINGS, _JOBS))
LINEAR = FastPath(f"{__name__}.linear_attention", helpers=(_RINGS,))


@dataclass(frozen=True)
class Plan:
    """How the attention kernel runs. Lesson 16 turns these on one at a time."""

    consumers: int = 2
    overlap: bool = True
    q_in_registers: bool = True
    persistent: bool = True


@dataclass(frozen=True)
class GradientPlan:
    """How the backward kernel runs. Lesson 16 turns these on one at a time too."""

    bulk: bool = True
    overlap: bool = True
    persistent: bool = True


def _on_a_known_triton() -> bool:
    return ".".join(triton.__version__.split(".")[:2]) in TRITON_RELEASES


def why_off() -> str | None:
    """What to tell a user whose Triton cannot run them."""
    if _on_a_known_triton():
        return None
    have, need = triton.__version__, " or ".join(TRITON_RELEASES)
    return f"Hopper's fast paths are off: they need Triton {need}, and this is {have}."


def runs_on(gpu: GPU) -> bool:
    return gpu.capability[0] == 9 and _on_a_known_triton()


def accepts(*tensors: torch.Tensor, widest: int = 128) -> bool:
    """Whether the fast paths can read and write these: 16 bits, and rows that TMA can copy."""
    fit = all(describable(x) and x.element_size() == 2 and x.shape[3] <= widest for x in tensors)
    return fit and target_for(tensors[0]).gluon and _on_a_known_triton()


def can_mask(queries: int, keys: int, causal: bool) -> bool:
    """The attention kernel masks one tile of keys, so a consumer's diagonal must lie within one."""
    return not causal or (keys >= queries and (keys - queries) % CONSUMER_ROWS == 0)


def choose_plan(q: torch.Tensor, causal: bool) -> Plan:
    # A wide head has no registers to spare. With a mask it measured slower, for long sequences.
    plan = Plan(q_in_registers=q.shape[3] <= 128 and not causal)
    # A narrow head has half the matmul work for each exponential, and a third consumer hides more
    # than overlap does. But its taller jobs waste more of a short sequence, above all under a mask.
    if q.shape[3] <= 64 and q.shape[2] >= (4096 if causal else 2048):
        return replace(plan, consumers=3, overlap=False)
    return plan


def shares(x: torch.Tensor, causal: bool, consumers: int = 2) -> int:
    """The pieces of work that go to SMs: jobs of `x`'s rows, or under a causal mask pairs."""
    batch, heads, rows, _ = x.shape
    jobs = batch * heads * triton.cdiv(rows, consumers * CONSUMER_ROWS)
    return triton.cdiv(jobs, 2) if causal else jobs


def attention_pays(q: torch.Tensor, causal: bool, plan: Plan) -> bool:
    """The portable kernel has smaller tiles, so it wins while these would be idle or half empty."""
    busy = shares(q, causal, plan.consumers) >= 0.75 * target_for(q).sms
    return busy and q.shape[2] >= 2 * CONSUMER_ROWS and q.shape[3] > 32


def gradients_pay(q: torch.Tensor, k: torch.Tensor, causal: bool) -> bool:
    """As for the forward pass. Here a job is a tile of keys, for one head of queries or more."""
    busy = shares(k, causal) * (q.shape[1] // k.shape[1]) >= 0.75 * target_for(q).sms
    return busy and min(q.shape[2], k.shape[2]) >= 4 * CONSUMER_ROWS and q.shape[3] > 32


def linear_pays(q: torch.Tensor) -> bool:
    """With a narrower head, the portable kernel is already near the speed of memory."""
    return q.shape[3] > 64
