"""Reads a DLPack capsule, of either version.

The capsule is kept and never consumed, so it is the producer's own destructor that gives the memory back.
"""

import ctypes
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

CPU, CUDA, CUDA_HOST, CUDA_MANAGED = 1, 2, 3, 13
LEGACY_DEFAULT_STREAM = 1  # the protocol forbids 0
_READ_ONLY, _IS_COPIED = 1, 2
_KINDS = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex"}
_WHOLE_NAMES = {(6, 8): "bool", (10, 8): "float8_e4m3fn", (12, 8): "float8_e5m2"}


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("rank", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _Tensor),
    )


# Prototypes of our own, since those on ctypes.pythonapi are shared with every other package.
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_IsValid", ctypes.pythonapi)
)
_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class Export(NamedTuple):
    address: int
    type_name: str  # as NumPy would spell it
    shape: tuple[int, ...]
    dense: bool
    read_only: bool
    capsule: object


def capsule_of(array: Any, stream: int | None) -> object:
    """Also has the producer make `stream`, which is None on the CPU, wait until the array is ready."""
    try:
        return array.__dlpack__(stream=stream, max_version=(1, 1))
    except TypeError:  # from before version 1
        return array.__dlpack__(stream=stream)


def _open(capsule: object) -> tuple[_Tensor, int]:
    if _is_named(capsule, b"dltensor"):
        return _Tensor.from_address(_pointer(capsule, b"dltensor")), 0
    if not _is_named(capsule, b"dltensor_versioned"):
        raise BufferError("its __dlpack__ gave no unused DLPack capsule")
    managed = _Versioned.from_address(_pointer(capsule, b"dltensor_versioned"))
    if managed.major != 1:
        raise BufferError(f"it has DLPack version {managed.major}, and only 1 is known")
    return managed.tensor, managed.flags


def _type_name(tensor: _Tensor) -> str:
    kind = _KINDS.get(tensor.code, f"code {tensor.code} of DLPack, bits ")
    name = _WHOLE_NAMES.get((tensor.code, tensor.bits), f"{kind}{tensor.bits}")
    return name if tensor.lanes == 1 else f"{name}x{tensor.lanes}"


def _is_dense(shape: tuple[int, ...], strides: list[int]) -> bool:
    expected = 1
    for extent, stride in zip(reversed(shape), reversed(strides), strict=True):
        if extent != 1 and stride != expected:
            return 0 in shape
        expected *= extent
    return True


def export(array: Any, stream: int | None) -> Export:
    """Raises BufferError, as a producer does, if the array cannot be shared."""
    capsule = capsule_of(array, stream)
    tensor, flags = _open(capsule)
    if flags & _IS_COPIED:
        raise BufferError("its producer can give only a copy")
    shape = tuple(tensor.shape[: tensor.rank])
    dense = not tensor.strides or _is_dense(shape, tensor.strides[: tensor.rank])
    address = (tensor.data or 0) + tensor.byte_offset
    return Export(address, _type_name(tensor), shape, dense, bool(flags & _READ_ONLY), capsule)
