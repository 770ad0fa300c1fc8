"""What a PyTorch operator moved, between the launches of a trace."""

from dataclasses import dataclass
from typing import Any

import torch

from tutorlib.runtime.launches import tensors_in

_GATHERS = ("index", "index_select", "gather", "embedding", "take")
_SCATTERS = ("index_put", "index_copy", "index_add", "index_fill", "scatter", "scatter_add")


def _storages(tensors: list[torch.Tensor]) -> set[torch.UntypedStorage]:
    return {x.untyped_storage() for x in tensors if x.layout == torch.strided}


@dataclass(frozen=True, eq=False)
class Operator:
    """One call. `read` and `written` count the elements of its largest argument and result.

    `sets_grad` marks autograd's own filling of `.grad`, a copy only since a trace holds the tensor.
    """

    name: str
    sources: set[torch.UntypedStorage]
    results: set[torch.UntypedStorage]
    read: int
    written: int
    nbytes: int
    sets_grad: bool

    @classmethod
    def of(cls, name: str, arguments: Any, result: Any) -> "Operator":
        given, made = list(tensors_in(arguments)), list(tensors_in(result))
        sources, results = _storages(given), _storages(made)
        if name in _GATHERS:  # of the first argument, these touch only what is picked
            given = given[1:] + made
        elif name in _SCATTERS:
            given = made = given[1:]
        node = torch._C._current_autograd_node()
        return cls(
            name,
            sources,
            results,
            read=max((x.numel() for x in given), default=0),
            written=max((x.numel() for x in made), default=0),
            nbytes=sum(x.numel() * x.element_size() for x in given + made),
            sets_grad=node is not None and node.name().endswith("AccumulateGrad"),
        )
