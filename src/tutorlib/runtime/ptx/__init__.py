"""Runs a CUDA launch on the CPU, from its PTX. docs/cuda.md says what it checks, and its limits.

Many blocks run at once: each register is an array over their threads, and each instruction is a
few calls of NumPy.
"""

import ctypes
import itertools
import math
import re
from collections.abc import Iterable

import numpy as np
import torch

from tutorlib.runtime.errors import DataRace, KernelFault, KernelRuleError, NotInterpreted
from tutorlib.runtime.interrupts import tidy_interrupts
from tutorlib.runtime.launches import Launch, Work
from tutorlib.runtime.nvrtc import WITHOUT_A_GPU
from tutorlib.runtime.ptx.program import Program, program_of
from tutorlib.runtime.ptx.scheduling import Scheduler, Tally
from tutorlib.runtime.ptx.spaces import Spaces
from tutorlib.runtime.ptx.threads import Threads

MOST_THREADS = 2**21
_THREADS_AT_ONCE = 2**15  # so that the registers in use stay in the CPU's cache


def interpret(
    launch: Launch,
    *,
    log: bool = True,
    programs: Iterable[int] | None = None,
    work: Work | None = None,
) -> Work:
    """Run the launch's blocks, or just those numbered in `programs`."""
    work = work or Work()
    try:
        with tidy_interrupts(), np.errstate(all="ignore"):
            _run(launch, programs, Spaces(launch.geometry, work, log), work)
    except KernelFault as fault:
        raise fault.quoting(launch.kernel.__name__, launch.kernel.source) from None
    return work


def _run(launch: Launch, programs: Iterable[int] | None, spaces: Spaces, work: Work) -> None:
    geometry, kernel, tally = launch.geometry, launch.kernel, Tally()
    compiled = kernel.compiled(WITHOUT_A_GPU)
    program = program_of(compiled.ptx, compiled.entry)
    if geometry.threads > (bound := program.listing.most_threads or geometry.threads):
        raise KernelRuleError(
            f"Its __launch_bounds__ allow {bound} threads a block, and this has {geometry.threads}."
        )
    blocks = range(math.prod(launch.grid)) if programs is None else programs
    blocks = blocks if isinstance(blocks, range) else sorted(blocks)
    if len(blocks) * geometry.padded > MOST_THREADS:
        raise NotInterpreted(
            f"This launch has {len(blocks) * geometry.threads:,} threads, and the interpreter runs "
            f"at most {MOST_THREADS:,}, counted in whole warps. Try a smaller input."
        )
    given = _placed(launch, program, spaces)
    returns = [n for n, line in enumerate(kernel.lines, 1) if re.search(r"\breturn\s*;", line)]
    waiting = iter(blocks)
    try:
        while batch := list(itertools.islice(waiting, _THREADS_AT_ONCE // geometry.padded)):
            spaces.allot(program.listing, len(batch), launch.options["shared"], given)
            threads = Threads(geometry, np.array(batch), spaces.symbols)
            Scheduler(program, threads, spaces, tally, max(returns, default=0)).finish()
            spaces.require_sound(in_tensors=False)
            work.finished += len(batch)
    except KernelFault as fault:
        if isinstance(fault, DataRace | NotInterpreted) or fault.cause == "barrier under a branch":
            raise
        spaces.require_sound(in_tensors=True)  # since a race may have led to it
        raise
    spaces.require_sound(in_tensors=True)
    work.other_flops += tally.flops
    spaces.memory.write_back()


def _placed(launch: Launch, program: Program, spaces: Spaces) -> dict[str, bytes]:
    """Give the tensors and the kernel's variables addresses. Returns each parameter's bytes."""
    kept = launch.kernel.variables
    for symbol, variable in program.listing.variables.items():
        if variable.space in ("global", "const"):
            contents = list(variable.initial.ljust(variable.size or 0, b"\0"))
            kept.setdefault(symbol, torch.tensor(contents, dtype=torch.uint8, device="cpu"))
            is_text = symbol.startswith(("$str", "__unnamed"))
            spaces.add_variable(symbol, kept[symbol], variable.space == "const" or is_text)
    values = [
        ctypes.c_uint64(spaces.memory.place(name, value)) if torch.is_tensor(value) else value
        for name, value in launch.arguments.items()
    ]
    return dict(zip(program.listing.parameters, map(bytes, values), strict=True))
