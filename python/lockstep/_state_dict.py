"""Reads what the library exports for PyTorch."""

import json
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from lockstep._arrays import Array


def read_safetensors(path: Path) -> dict[str, Array]:
    with path.open("rb") as file:
        header = json.loads(file.read(int.from_bytes(file.read(8), "little")))
        start, arrays = file.tell(), {}
        del header["__metadata__"]
        for name, entry in header.items():
            arrays[name] = np.empty(entry["shape"], {"F32": "<f4", "F64": "<f8"}[entry["dtype"]])
            file.seek(start + entry["data_offsets"][0])
            file.readinto(arrays[name].reshape(-1).data)
    return arrays


def as_state_dict(arrays: dict[str, Array], module: Any) -> dict[str, Any]:
    if not find_spec("torch"):
        return arrays
    import torch

    state = {name: torch.from_numpy(array) for name, array in arrays.items()}
    for name, own in ({} if module is None else module.state_dict()).items():
        if not torch.is_tensor(own) or not (own.is_floating_point() or own.is_complex()):
            state.setdefault(name, own)  # nothing trains it
        elif own.is_complex() and name in state:
            state[name] = torch.view_as_complex(state[name])
    return state
