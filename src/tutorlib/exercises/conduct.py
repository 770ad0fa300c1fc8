"""The rules that only an exercise has: a kernel of one's own, one result, and inputs left alone."""

import torch

from tutorlib.diagnosis import faults
from tutorlib.diagnosis.agreement import misshapen
from tutorlib.diagnosis.findings import Finding
from tutorlib.exercises.runs import Run

_LIBRARY = "tutorlib.kernels."
_LOADING_HELPERS = "tutorlib.kernels.tiles"


def borrowed(run: Run) -> Finding | None:
    for launch, work in run.trace.launches:
        for fn in () if launch.is_cuda else (launch.kernel.fn, *work.helpers):
            if str(fn.__module__).startswith(_LIBRARY) and fn.__module__ != _LOADING_HELPERS:
                seen = f"This runs {fn.__name__} from tutorlib.kernels. Write your own."
                return Finding("the library's own kernel", seen)
    return None


def not_in_cuda(run: Run) -> Finding | None:
    if not run.trace.launches or run.trace.is_cuda:
        return None
    seen = "It launches a Triton kernel, which hides its threads. Write a tutorlib.CudaKernel."
    return Finding("not CUDA C++", seen)


def malformed(run: Run) -> Finding | None:
    result = run.trace.result
    if run.is_hollow and isinstance(result, torch.Tensor):
        return None
    if result is not None and (not isinstance(result, torch.Tensor) or result.is_meta):
        return Finding(None, f"It should return one tensor, and returned {result!r:.60}.")
    if finding := misshapen(result, run.expected):
        return finding
    dtype, wanted = run.result.dtype, run.given[0].dtype
    if run.expected.is_floating_point() and dtype.itemsize < wanted.itemsize:
        return Finding("wrong type", f"The result is {dtype}, and should be {wanted}.")
    return None


def not_contiguous(run: Run) -> Finding | None:
    result = run.trace.result
    if not isinstance(result, torch.Tensor) or result.is_contiguous():
        return None
    if result.untyped_storage() not in run.watched.operators.made:
        return None  # which has a better name
    seen = (
        f"The result has strides {result.stride()}, so it is only a transposed view. The kernel "
        "must move the elements. Allocate it by its shape, as with x.new_empty(columns, rows): "
        "torch.empty_like(x.T) keeps the strides of x.T."
    )
    return Finding("result not contiguous", seen, lines=run.trace.lines)


def handed_out_before(run: Run) -> Finding | None:
    if run.trace.result.untyped_storage() in run.watched.operators.made:
        return None
    seen = (
        "It returns a tensor that was made before the call, so one call overwrites the result of "
        "another. Allocate a new one each time."
    )
    return Finding("output reused", seen)


def unread(run: Run) -> Finding | None:
    return faults.unread(run.uses)


def touched_inputs(run: Run) -> Finding | None:
    for (name, after), before in zip(run.inputs.items(), run.given, strict=True):
        use, is_same = run.use(name), torch.allclose(after, before, 0, 0, equal_nan=True)
        if (use and use.stores.nbytes) or not is_same:
            seen = f"It writes to {name}, which belongs to the caller. Store into a new tensor."
            return Finding("input overwritten", seen)
    return None
