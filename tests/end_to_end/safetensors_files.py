"""Reads and writes safetensors from the format's description, so that tests can also break it."""

import json
import struct
from pathlib import Path

import numpy as np

TYPES = {"F64": "<f8", "F32": "<f4", "F16": "<f2", "BF16": "<u2", "I64": "<i8", "BOOL": "?"}
NAMES = {np.dtype(dtype): name for name, dtype in TYPES.items()}


def as_bf16(array):
    """Rounds towards zero."""
    return (array.astype("<f4").view("<u4") >> 16).astype("<u2")


def lay_out(arrays):
    """The header as a dictionary, and the bytes that follow it."""
    header, data = {}, b""
    for name, array in arrays.items():
        offsets = [len(data), len(data) + array.nbytes]
        header[name] = {"dtype": NAMES[array.dtype], "shape": array.shape, "data_offsets": offsets}
        data += array.tobytes()
    return header, data


def join(header, data):
    text = (header if isinstance(header, str) else json.dumps(header)).encode()
    return struct.pack("<Q", len(text)) + text + data


def write_safetensors(path, arrays):
    Path(path).write_bytes(join(*lay_out(arrays)))


def read_safetensors(path):
    content = Path(path).read_bytes()
    start = 8 + struct.unpack_from("<Q", content)[0]
    header = json.loads(content[8:start])
    assert start % 8 == 0
    header.pop("__metadata__", None)
    arrays = {}
    for name, entry in header.items():
        begin, end = (start + offset for offset in entry["data_offsets"])
        array = np.frombuffer(content[begin:end], TYPES[entry["dtype"]])
        arrays[name] = array.reshape(entry["shape"])
    assert start + sum(array.nbytes for array in arrays.values()) == len(content)
    return arrays
