"""What a conversion gives."""

import json
import os
from dataclasses import dataclass, field
from pathlib import Path

from lockstep._arrays import Array
from lockstep._errors import InvalidError
from lockstep._library import StrPath


class ConversionError(InvalidError):
    """The module cannot be converted."""


def refusal(op: object, module: str, reason: object) -> ConversionError:
    place = f"module '{module}'" if module else "the top module"
    return ConversionError(f"cannot convert {op} in {place}: {reason}")


@dataclass
class Model:
    """A job's `model`."""

    text: str = field(repr=False)  # the YAML, without `init`
    parameters: dict[str, Array] = field(repr=False)
    fields: dict[str, tuple[int, ...]]  # the shape of an example of each
    outputs: tuple[str, ...]  # the layers for the tensors that `forward` returns

    def save(self, prefix: StrPath) -> None:
        """Writes PREFIX.yaml and PREFIX.safetensors."""
        weights, path = (Path(os.fspath(prefix) + end) for end in (".safetensors", ".yaml"))
        path.parent.mkdir(parents=True, exist_ok=True)
        _write_safetensors(weights, self.parameters)
        init = f"init: {json.dumps(weights.name, ensure_ascii=False)}\n"
        path.write_text(self.text + init, "utf-8")


def _write_safetensors(path: Path, arrays: dict[str, Array]) -> None:
    header, end = {}, 0
    ordered = sorted(arrays.items(), key=lambda item: -item[1].itemsize)  # so each is aligned
    for name, array in ordered:
        offsets = [end, end := end + array.nbytes]
        header[name] = {
            "dtype": f"F{8 * array.itemsize}",
            "shape": array.shape,
            "data_offsets": offsets,
        }
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    with path.open("wb") as file:
        file.write(len(text).to_bytes(8, "little") + text)
        for _, array in ordered:
            array.tofile(file)
