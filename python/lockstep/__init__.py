"""Lockstep trains neural networks on clusters. docs/python.md describes this package."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from lockstep._errors import Error, InvalidError, OutOfMemoryError, Stopped
from lockstep._library import from_c, lib
from lockstep._network import Network, load, predict
from lockstep._run import Run
from lockstep._train import train
from lockstep._trainer import Trainer

__version__ = from_c(lib.lk_version())
__all__ = [
    "Error",
    "InvalidError",
    "Network",
    "OutOfMemoryError",
    "Run",
    "Stopped",
    "Trainer",
    "load",
    "predict",
    "train",
]

if TYPE_CHECKING:
    from lockstep.torch_import import from_torch as from_torch
else:

    def __getattr__(name: str) -> Any:
        """Only `from_torch` needs PyTorch, which takes seconds to import."""
        if name == "from_torch":
            return import_module("lockstep.torch_import").from_torch
        raise AttributeError(f"module 'lockstep' has no attribute {name!r}")
