"""The library behind the course. Importing it touches no GPU and patches nothing."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from tutorlib import kernels, models, views, widgets
    from tutorlib.course.workspace import progress
    from tutorlib.diagnosis.kernel_report import report
    from tutorlib.exercises.grader import check
    from tutorlib.exercises.handouts import hint, solution
    from tutorlib.exercises.own import exercise
    from tutorlib.lab import start
    from tutorlib.model_cost.analysis import analyze
    from tutorlib.model_cost.custom import set_cost
    from tutorlib.model_cost.errors import CannotAnalyze, NeedsValues
    from tutorlib.model_cost.step_analysis import analyze_step
    from tutorlib.runtime.c_cells import CFunction
    from tutorlib.runtime.cuda_cells import CudaKernel
    from tutorlib.runtime.errors import DataRace, KernelRuleError, OutOfBounds
    from tutorlib.tracing.tracer import trace

__all__ = [
    "CFunction",
    "CannotAnalyze",
    "CudaKernel",
    "DataRace",
    "KernelRuleError",
    "NeedsValues",
    "OutOfBounds",
    "analyze",
    "analyze_step",
    "check",
    "exercise",
    "hint",
    "kernels",
    "models",
    "progress",
    "report",
    "set_cost",
    "solution",
    "start",
    "trace",
    "views",
    "widgets",
]

# Names are imported on first use, so that `tutorlib doctor` runs where PyTorch or Triton is broken.
_HOMES = {
    "CFunction": "runtime.c_cells",
    "CannotAnalyze": "model_cost.errors",
    "CudaKernel": "runtime.cuda_cells",
    "DataRace": "runtime.errors",
    "KernelRuleError": "runtime.errors",
    "NeedsValues": "model_cost.errors",
    "OutOfBounds": "runtime.errors",
    "analyze": "model_cost.analysis",
    "analyze_step": "model_cost.step_analysis",
    "check": "exercises.grader",
    "exercise": "exercises.own",
    "hint": "exercises.handouts",
    "progress": "course.workspace",
    "report": "diagnosis.kernel_report",
    "set_cost": "model_cost.custom",
    "solution": "exercises.handouts",
    "start": "lab",
    "trace": "tracing.tracer",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(importlib.import_module(f"tutorlib.{_HOMES[name]}"), name)
    if name in __all__:
        return importlib.import_module(f"tutorlib.{name}")
    raise AttributeError(f"module 'tutorlib' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
