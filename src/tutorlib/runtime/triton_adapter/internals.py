"""The private names of Triton's that the adapter relies on, and its way of replacing them."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from unittest.mock import patch

import triton
import triton.compiler.code_generator  # first, or it would keep patched builtins such as max
from triton.runtime import interpreter, jit

from tutorlib.runtime.errors import KernelRuleError, rule_behind, too_large

builder = interpreter.interpreter_builder
Handle = interpreter.TensorHandle
# Most of these are first used in mid-kernel. Asked for now, one that has moved fails the import.
_RELIED_ON = (
    builder.binary_op,
    builder.cast_impl,
    builder.create_atomic_cas,
    builder.create_atomic_rmw,
    builder.create_barrier,
    builder.create_cat,
    builder.create_dot,
    builder.create_fp_to_fp,
    builder.create_masked_load,
    builder.create_masked_store,
    builder.create_reshape,
    interpreter.ASTTransformer,
    interpreter.FunctionRewriter,
    interpreter.ReduceOps.generic_reduce,
    interpreter.ReduceScanOpInterface,
    interpreter.ScanOps.generic_scan,
    interpreter._get_np_dtype,
    interpreter._implicit_cvt,
    interpreter._patch_lang,
    interpreter.interpreter_semantic,
    jit.JITCallable.parse,
    jit.JITFunction._pack_args,
    jit.create_function_from_signature,
    triton.knobs.compilation.instrumentation_mode,
)


def explain(error: Exception) -> None:
    """Raise a `KernelRuleError` if `error` is one of the common ones."""
    if isinstance(error, triton.OutOfResources) and error.name == "shared memory":
        raise KernelRuleError(too_large(error.required, error.limit)) from error
    if not isinstance(error, KernelRuleError) and (rule := rule_behind(error)):
        raise rule from error


@contextmanager
def patched(owner: Any, **attributes: Any) -> Iterator[None]:
    with patch.multiple(owner, create=True, **attributes):
        yield
