"""NumPy arrays as the library's tensors, and back."""

import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lockstep._errors import InvalidError
from lockstep._library import check, ffi, lib, to_c

Array = NDArray[Any]
_CODES = {np.dtype(bool): lib.LK_BOOL} | {
    np.dtype(f"{kind}{bits // 8}"): getattr(lib, f"LK_{kind.upper()}{bits}")
    for kind, widths in (("f", (16, 32, 64)), ("i", (8, 16, 32, 64)), ("u", (8, 16, 32, 64)))
    for bits in widths
}
_DTYPES = {code: dtype for dtype, code in _CODES.items()}


def is_array(value: object) -> bool:
    return hasattr(value, "__array__") and not isinstance(value, np.generic)


def as_array(name: str, value: Any) -> Array:
    """`value` in a form that the library takes. It is copied only if it has another."""
    if isinstance(value, np.ma.MaskedArray) and np.any(value.mask):
        raise InvalidError(f"'{name}' has masked values; replace them, as with filled(numpy.nan)")
    try:
        array = np.asarray(value)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InvalidError(f"'{name}' cannot be read as an array: {error}") from error
    dtype = array.dtype.newbyteorder("=")
    if dtype not in _CODES:
        raise InvalidError(f"'{name}' needs real numbers of up to 64 bits, not {array.dtype}")
    if array.ndim > lib.LK_MAX_RANK:
        raise InvalidError(f"'{name}' has {array.ndim} axes, and the limit is {lib.LK_MAX_RANK}")
    return np.require(array, dtype, ["C_CONTIGUOUS", "ALIGNED"])


def dims_of(shape: Any) -> tuple[int, ...]:
    return tuple(shape.dims[0 : shape.rank])


class Workspace:
    """Tensors last until the end of the `scope` that they were made in."""

    def __init__(self) -> None:
        made = ffi.new("lk_workspace **")
        check(lib.lk_workspace_create(1, made))
        self.pointer = made[0]
        self.close = weakref.finalize(self, lib.lk_workspace_free, self.pointer)
        self._wrapped: list[Array] = []

    @contextmanager
    def scope(self) -> Iterator["Workspace"]:
        check(lib.lk_workspace_enter(self.pointer))
        try:
            yield self
        finally:
            lib.lk_workspace_leave(self.pointer)
            lib.lk_workspace_status(self.pointer)  # so that no failure outlives its scope
            self._wrapped.clear()

    def wrap(self, array: Array) -> Any:
        """Takes a result of `as_array`, without a copy."""
        self._wrapped.append(array)
        data, shape = ffi.from_buffer(array), (array.ndim, array.shape)
        return lib.lk_tensor_wrap(self.pointer, data, _CODES[array.dtype], shape, lib.LK_C_ORDER)

    def unwrap(self, tensor: Any) -> Array:
        """Copies a contiguous tensor into an array that owns its memory."""
        if tensor and lib.lk_tensor_dtype(tensor) == lib.LK_BF16:
            tensor = lib.lk_tensor_cast(self.pointer, tensor, lib.LK_F32)
        check(lib.lk_workspace_status(self.pointer))
        array = np.empty(dims_of(lib.lk_tensor_shape(tensor)), _DTYPES[lib.lk_tensor_dtype(tensor)])
        ffi.memmove(array, lib.lk_tensor_data(tensor), array.nbytes)
        return array


def save(array: Array, path: str) -> None:
    with Workspace().scope() as w:
        check(lib.lk_tensor_save(w.pointer, w.wrap(array), to_c(path)))


def load(path: str) -> Array:
    with Workspace().scope() as w:
        return w.unwrap(lib.lk_tensor_load(w.pointer, to_c(path)))
