"""Optimizers step on stand-ins, and choose their form as they would on a GPU."""

import sys
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from torch import Tensor
from torch.optim.optimizer import Optimizer, register_optimizer_step_pre_hook
from torch.utils._pytree import tree_map_only

from tutorlib.model_cost.log import Log

_DEVICE_LISTS = "_get_foreach_kernels_supported_devices", "_get_fused_kernels_supported_devices"


def _swap_in_twins(log: Log, optimizer: Optimizer, *_: Any) -> None:
    log.modules.put_back_later(optimizer)
    twins = partial(tree_map_only, Tensor, log.stand_ins.twin)
    optimizer.param_groups = twins(optimizer.param_groups)
    optimizer.state = defaultdict(dict, twins([*optimizer.state.items()]))


@contextmanager
def following_optimizers(log: Log) -> Iterator[None]:
    with (
        patch.dict(
            vars(sys.modules[Optimizer.__module__]), dict.fromkeys(_DEVICE_LISTS, lambda: ["meta"])
        ),
        register_optimizer_step_pre_hook(partial(_swap_in_twins, log)),
    ):
        yield
