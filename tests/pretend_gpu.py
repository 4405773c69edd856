"""CUDA's rules on a CPU, so that a whole job can be checked for device mismatches.

Fake tensors hold no values, and so cannot run a job that branches on any. Here tensors are real,
and those on the pretended device are known by their storage.
"""

from contextlib import contextmanager
from unittest.mock import patch
from weakref import WeakSet

import torch
from lightning.pytorch.strategies import SingleDeviceStrategy
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

GPU = torch.device("cpu", 1)
INDEXING = ("index", "index_put", "index_put_", "_index_put_impl_")  # take indices from the CPU
TRANSFERS = ("copy_", "set_")
# What torch.use_deterministic_algorithms refuses on CUDA, in the versions that we allow.
NOT_DETERMINISTIC = (
    *("median.dim", "nanmedian.dim", "kthvalue", "histc", "put_", "nll_loss", "_ctc_loss_backward"),
    *(
        "avg_pool3d_backward",
        "_adaptive_avg_pool2d_backward",
        "adaptive_max_pool2d_backward",
        "max_unpool",
    ),
    *("reflection_pad1d_backward", "reflection_pad2d_backward", "grid_sampler_2d_backward"),
)
_storages = WeakSet()


def on_gpu(x):
    return isinstance(x, Tensor) and x.untyped_storage() in _storages


def _placed(x, there):
    (_storages.add if there else _storages.discard)(x.untyped_storage())
    return x


class _Moves(TorchFunctionMode):
    def __init__(self, rules):
        super().__init__()
        self.rules = rules

    def __torch_function__(self, func, types, args=(), kwargs=None):
        kwargs, name = kwargs or {}, getattr(func, "__name__", "")
        own = bool(args) and on_gpu(args[0])
        if own and func == Tensor.device.__get__:
            return GPU
        if own and func == Tensor.is_cpu.__get__:
            return False
        if own and name in ("numpy", "__array__"):
            raise TypeError("A tensor on the GPU cannot become a NumPy array.")
        wanted = [kwargs.get("device"), *(args[1:] if name == "to" else ())]
        wanted = [x for x in wanted if isinstance(x, Tensor | torch.device | str)]
        if not wanted and name not in ("cpu", "new_tensor", "__deepcopy__"):
            # What torch allocates inside a function lies where the function's arguments do.
            outer, self.rules.within = self.rules.within, any(map(on_gpu, tree_leaves(args)))
            try:
                return func(*args, **kwargs)
            finally:
                self.rules.within = outer
        there = (
            on_gpu(wanted[0]) or wanted[0] is GPU or str(wanted[0]) == str(GPU) if wanted else own
        )
        there &= name != "cpu"
        result = func(*args, **kwargs)
        if not isinstance(result, Tensor):
            return result
        return _placed(result.clone() if on_gpu(result) != there else result, there)


class _Rules(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.operations, self.within = 0, False

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__.partition(".")[0], kwargs or {}
        tensors = [x for x in tree_leaves((args, kwargs)) if isinstance(x, Tensor)]
        if name in TRANSFERS or not (any(map(on_gpu, tensors)) if tensors else self.within):
            return func(*args, **kwargs)
        self.operations += 1
        checked = tree_leaves((args[0], args[2:])) if name in INDEXING else tensors
        if any(isinstance(x, Tensor) and x.ndim and not on_gpu(x) for x in checked):
            raise RuntimeError(f"{func} got tensors on two devices.")
        if func.__name__.startswith(NOT_DETERMINISTIC) or (name == "bincount" and tensors[1:]):
            raise RuntimeError(f"{func} has no deterministic form on a GPU.")
        result = func(*args, **kwargs)
        for x in tree_leaves(result):
            if isinstance(x, Tensor):
                _placed(x, True)
        return result


@contextmanager
def pretend_gpu():
    """Every Trainer uses the device. `.operations` of what is yielded counts the work on it."""
    device = property(lambda _: GPU, lambda *_: None)
    with (
        patch.object(SingleDeviceStrategy, "root_device", device),
        _Rules() as rules,
        _Moves(rules),
    ):
        yield rules
