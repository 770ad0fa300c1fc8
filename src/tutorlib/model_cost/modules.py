"""Which of a model's modules is running, and putting each back as it was."""

import bisect
import copy
import functools
import gc
import itertools
import sys
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import torch
from torch import Tensor, nn

from tutorlib.model_cost.calls import tensors

_RAISED_IN = "_tutorlib_module"
_DEEPEST = 6  # containers and helper objects inside one another
_LARGEST = 10_000  # items of a container that are looked into; a larger one is a vocabulary


def require_weights(module: nn.Module) -> None:
    if isinstance(module, nn.modules.lazy.LazyModuleMixin) and module.has_uninitialized_params():
        raise ValueError(f"{type(module).__name__} has no weights yet. Run the model once.")


class Modules:
    def __init__(self, model: Any) -> None:
        self._names: dict[nn.Module, str] = {}
        self._running: list[str] = []
        self._first_nodes: list[tuple[int, str]] = []  # autograd's count as each module took over
        self._before: dict[int, tuple[Any, Any]] = {}
        owner = getattr(model, "__self__", model)  # a method, such as model.forward
        if isinstance(owner, nn.Module):
            self._meet(owner, "")

    @property
    def current(self) -> str:
        """In a backward pass, the module whose forward pass made the node that is running."""
        if self._running:
            return self._running[-1]
        if (node := torch._C._current_autograd_node()) is None:
            return ""
        place = bisect.bisect_right(self._first_nodes, node._sequence_nr(), key=itemgetter(0))
        return self._first_nodes[place - 1][1] if place else ""

    def put_back_later(self, helper: Any) -> None:
        self._remember(vars(helper), 1)

    def name_of(self, module: nn.Module) -> str:
        return self._names[module]

    def whereabouts(self) -> str:
        return self.current or "the model"

    def where_it_was_raised(self, error: BaseException) -> str:
        return str(vars(error).get(_RAISED_IN, "the model"))

    def _meet(self, root: nn.Module, prefix: str, *, named: bool = True) -> None:
        for path, module in root.named_modules(prefix=prefix):
            if module not in self._names:
                parts = (part for part in path.split(".") if named and part != "_orig_mod")
                self._names[module] = ".".join(parts)
                self._remember(vars(module), _DEEPEST)

    def _remember(self, value: Any, depth: int) -> None:
        if not depth or id(value) in self._before or isinstance(value, Tensor) or callable(value):
            return
        if isinstance(value, dict | list | set | deque):
            self._before[id(value)] = value, copy.copy(value)
        if isinstance(value, dict | list | tuple | deque):
            items = value.values() if isinstance(value, dict) else value
            for item in itertools.islice(items, _LARGEST):
                self._remember(item, depth - 1)
        elif type(value).__module__ != "builtins" and hasattr(value, "__dict__"):
            self._remember(vars(value), depth - 1)

    def _enter(self, module: nn.Module, _: Any) -> None:
        require_weights(module)
        if module not in self._names:
            # One that a function holds goes by its class. One inside another counts as that.
            stem = type(module).__name__
            names = itertools.chain([stem], (f"{stem}_{n}" for n in itertools.count(2)))
            name = next(name for name in names if name not in self._names.values())
            self._meet(module, name, named=not self._running)
        self._running.append(self._names[module] or self.current)
        self._note_the_next_node()

    def _leave(self, *_: Any) -> None:
        if error := sys.exception():
            vars(error).setdefault(_RAISED_IN, self.whereabouts())
        del self._running[-1:]
        self._note_the_next_node()

    def _note_the_next_node(self) -> None:
        running = self._running[-1] if self._running else ""
        self._first_nodes.append((torch.autograd._get_sequence_nr(), running))

    @contextmanager
    def watched(self) -> Iterator[None]:
        hooks = nn.modules.module
        with (
            hooks.register_module_forward_pre_hook(self._enter),
            hooks.register_module_forward_hook(self._leave, always_call=True),
        ):
            try:
                yield
            finally:
                for container, contents in self._before.values():
                    container.clear()
                    refill = "update" if isinstance(container, dict | set) else "extend"
                    getattr(container, refill)(contents)
                self._before.clear()


def clear_caches(holding: Callable[[Tensor], bool]) -> None:
    """Empty every `functools.lru_cache` in the process that holds such a tensor."""
    kind = type(functools.cache(id))
    for cache in (each for each in gc.get_objects() if type(each) is kind):
        if any(map(holding, tensors(gc.get_referents(cache)))):
            cache.cache_clear()
