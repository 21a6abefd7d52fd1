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


def as_state_dict(arrays: dict[str, Array]) -> dict[str, Any]:
    if not find_spec("torch"):
        return arrays
    import torch

    return {name: torch.from_numpy(array) for name, array in arrays.items()}
