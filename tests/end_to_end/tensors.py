"""lockstep/tensor.h through ctypes. Arrays go in and out through DLPack."""

import ctypes
import os
from ctypes import c_bool, c_char_p, c_double, c_int, c_int64, c_void_p, py_object, pythonapi

import numpy as np

LIBRARY = ctypes.CDLL(os.environ["LOCKSTEP_LIBRARY"])
LIBRARY.lk_error_message.restype = c_char_p
DTYPES = list(map(np.dtype, "fdlihbLIHB?e"))  # in the order of lk_dtype
BF16, UTF8 = 12, 13

pythonapi.PyCapsule_GetPointer.restype = c_void_p
pythonapi.PyCapsule_New.restype = py_object
FRESH, USED = c_char_p(b"dltensor"), c_char_p(b"used_dltensor")


class Shape(ctypes.Structure):
    _fields_ = (("rank", c_int), ("dims", c_int64 * 8))


class Axes(ctypes.Structure):
    _fields_ = (("count", c_int), ("axes", c_int * 8))


class Exported:
    def __init__(self, address):
        self.address = address

    def __dlpack__(self, **_):
        return pythonapi.PyCapsule_New(c_void_p(self.address), FRESH, None)

    def __dlpack_device__(self):
        return 1, 0


class RefusedError(Exception):
    pass


class Workspace:
    """`w.add(a, b)` calls lk_tensor_add. A tuple stands for a shape, and a list for axes."""

    def __init__(self):
        self.handle = c_void_p()
        assert LIBRARY.lk_workspace_create(2, ctypes.byref(self.handle)) == 0

    def close(self):
        LIBRARY.lk_workspace_free(self.handle)

    def argument(self, x):
        if isinstance(x, np.ndarray):
            return self.tensor(x)
        if isinstance(x, np.dtype):
            return DTYPES.index(x)
        if isinstance(x, tuple):
            return Shape(len(x), x)
        if isinstance(x, list):
            return Axes(len(x), tuple(x))
        kinds = {bool: c_bool, int: c_int64, float: c_double, str: lambda text: text.encode()}
        return kinds.get(type(x), lambda same: same)(x)

    def call(self, name, *arguments):
        function = getattr(LIBRARY, f"lk_tensor_{name}")
        function.restype = c_void_p
        result = c_void_p(function(self.handle, *map(self.argument, arguments)))
        if LIBRARY.lk_workspace_status(self.handle):
            raise RefusedError(LIBRARY.lk_error_message().decode())
        return result

    def tensor(self, array):
        if array.dtype == bool:  # which NumPy's DLPack may lack
            return self.call("cast", array.view("u1"), array.dtype)
        capsule = py_object(array.__dlpack__())
        tensor = self.call("from_dlpack", c_void_p(pythonapi.PyCapsule_GetPointer(capsule, FRESH)))
        pythonapi.PyCapsule_SetName(capsule, USED)
        return tensor

    def view(self, tensor):
        return np.from_dlpack(Exported(self.call("to_dlpack", tensor).value))

    def array(self, tensor):
        if LIBRARY.lk_tensor_dtype(tensor) == DTYPES.index(np.dtype(bool)):
            return self.view(self.call("cast", tensor, np.dtype("u1"))).astype(bool)
        return self.view(tensor).copy()

    def __getattr__(self, name):
        return lambda *arguments: self.array(self.call(name.rstrip("_"), *arguments))
