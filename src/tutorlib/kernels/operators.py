"""What joins a launcher to autograd, torch.compile and autocast."""

from collections.abc import Callable
from typing import Any

import torch

from tutorlib.kernels import checks
from tutorlib.runtime.remembering import is_watched, plain_address


def _like_first(first: torch.Tensor, *_: Any) -> torch.Tensor:
    return first.new_empty(first.shape)


def _refuse(*_: Any) -> None:
    raise NotImplementedError("The kernels of tutorlib have no second derivatives.")


def registered(name: str, shapes: Callable[..., Any] = _like_first) -> Callable[[Any], Any]:
    """Make a launcher the operator `tutorlib::name`, which torch.compile calls and never opens.

    `shapes` takes the launcher's arguments, and returns empty tensors like its results.
    """

    def register(launcher: Callable[..., Any]) -> Any:
        operator = torch.library.custom_op(f"tutorlib::{name}", launcher, mutates_args=())
        # PyTorch would resolve a lazy negation by a copy, and Inductor's copy drops the sign.
        torch.library.impl(f"tutorlib::{name}", "Negative", torch.library.fallthrough_kernel)
        operator.register_kernel(None, lambda *args: launcher(*checks.signs_resolved(*args)))
        operator.register_fake(shapes)
        operator.register_autograd(_refuse)  # until a formula of its own replaces it
        return operator

    return register


def needs_operator(*tensors: torch.Tensor) -> bool:
    """Whether PyTorch must see this call. If not, the launcher is called directly, for less."""
    wants_grad = torch.is_grad_enabled() and any(x.requires_grad for x in tensors)
    return wants_grad or torch.compiler.is_compiling()


def are_plain(*tensors: Any) -> bool:
    """Ordinary tensors in eager code. For those, an operator's costly wrapper adds nothing."""
    return not is_watched() and all(map(plain_address, tensors))


def differentiable(
    operator: Any, launcher: Callable[..., Any], save: Callable[..., None], backward: Any
) -> Callable[..., Any]:
    """Give `operator` its gradient. The result does the same for tensors that `are_plain`."""
    operator.register_autograd(backward, setup_context=save)

    def forward(ctx: Any, *inputs: Any) -> Any:
        output = launcher(*inputs)
        save(ctx, inputs, output)
        return output

    methods = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    function: Any = type(operator._name.title(), (torch.autograd.Function,), methods)
    # All that Function.apply adds to this is for torch.func, whose tensors are not plain.
    apply: Callable[..., Any] = super(torch.autograd.Function, function).apply
    return apply


def gradient(
    name: str, shapes: Callable[..., Any]
) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    """As `registered`, for a backward pass. It is the operator only where that is needed."""

    def register(launcher: Callable[..., Any]) -> Callable[..., Any]:
        operator = registered(name, shapes)(launcher)

        def call(*args: Any) -> Any:
            plain = are_plain(*[x for x in args if isinstance(x, torch.Tensor)])
            second = torch.is_grad_enabled()  # a second derivative may follow, for it to refuse
            return (launcher if plain and not second else operator)(*args)

        return call

    return register


def autocast_may_change(*tensors: torch.Tensor) -> bool:
    kind = "cuda" if tensors[0].is_cuda else "cpu"
    if not torch.is_autocast_enabled(kind):
        return False
    return {x.dtype for x in tensors} != {torch.get_autocast_dtype(kind)}


def autocast(*tensors: torch.Tensor) -> list[torch.Tensor]:
    """The tensors as a matmul would take them under `torch.autocast`. Bad ones pass unchanged."""

    def cast(x: torch.Tensor) -> torch.Tensor:
        eligible = isinstance(x, torch.Tensor) and x.is_floating_point() and x.element_size() <= 4
        if eligible and (kind := "cuda" if x.is_meta else x.device.type) in ("cpu", "cuda"):
            return x.to(torch.get_autocast_dtype(kind)) if torch.is_autocast_enabled(kind) else x
        return x

    return [cast(x) for x in tensors]
