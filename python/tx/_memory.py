"""Finds the memory behind an array.

NumPy and PyTorch are asked in their own terms, since their DLPack export refuses some arrays that serve well:
those of ml_dtypes' types, and parameters that require a gradient.
"""

import importlib
import math
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from . import _dlpack, _library, _streams
from ._errors import UsageError


class ElementType(NamedTuple):
    name: str
    array_name: str  # NumPy, ml_dtypes and PyTorch agree on these
    bytes: int


# In the order of tx_dtype.
TYPES = (
    ElementType("bool", "bool", 1),
    *(ElementType(f"i{8 * size}", f"int{8 * size}", size) for size in (1, 2, 4, 8)),
    *(ElementType(f"u{8 * size}", f"uint{8 * size}", size) for size in (1, 2, 4, 8)),
    ElementType("f8e4m3", "float8_e4m3fn", 1),
    ElementType("f8e5m2", "float8_e5m2", 1),
    ElementType("f16", "float16", 2),
    ElementType("bf16", "bfloat16", 2),
    ElementType("f32", "float32", 4),
    ElementType("f64", "float64", 8),
)
_BY_NAME = {each.name: each for each in TYPES}
_BY_ARRAY_NAME = {each.array_name: each for each in TYPES}


@dataclass(frozen=True)
class DeviceArray:
    """A dense, row-major tensor at an address on the GPU. `dtype` is spelt as in the language."""

    address: int
    dtype: str
    shape: tuple[int, ...]


@dataclass(frozen=True)
class View:
    memory: int
    address: int
    type: ElementType
    shape: tuple[int, ...]
    owner: object  # keeps the memory alive
    ordinal: int | None = None  # of the GPU that a framework has it on
    read_only: bool = False

    @property
    def bytes(self) -> int:
        return math.prod(self.shape) * self.type.bytes


def numpy_type(name: str) -> np.dtype[Any]:
    array_name = _BY_NAME[name].array_name
    if name not in ("bf16", "f8e4m3", "f8e5m2"):
        return np.dtype(array_name)
    try:
        importlib.import_module("ml_dtypes")
    except ImportError:
        raise ImportError(f"NumPy needs the ml_dtypes package to hold {name}") from None
    return np.dtype(array_name)


def _is_torch(value: object) -> bool:
    return hasattr(value, "data_ptr") and hasattr(value, "is_cuda")


def is_tensor(value: object) -> bool:
    if isinstance(value, np.generic):  # a number, which takes the declared type
        return False
    return isinstance(value, DeviceArray) or _is_torch(value) or hasattr(value, "__dlpack__")


def literal(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """Numbers, or nested lists of them, as an array of a declared type that loses nothing but by rounding."""
    given = np.array(value, dtype=object)
    numbers = [each.item() if isinstance(each, np.generic) else each for each in given.flat]
    allowed = bool if dtype == "bool" else int if dtype[0] in "iu" else int | float
    for number in numbers:
        if not isinstance(number, allowed):
            raise UsageError(f"`{name}` is {dtype}, and cannot hold {number!r}")
    try:
        return np.array(numbers, numpy_type(dtype)).reshape(given.shape)
    except OverflowError as error:
        raise UsageError(f"`{name}` is {dtype}: {error}") from None


def _element_type(name: str, table: dict[str, ElementType], spelling: str) -> ElementType:
    if spelling not in table:
        raise UsageError(f"the value for `{name}` has the type {spelling}, which the language lacks")
    return table[spelling]


def _view_array(name: str, array: NDArray[Any], writable: bool) -> View:
    element = _element_type(name, _BY_ARRAY_NAME, array.dtype.name)
    if writable and not (array.flags.carray and array.dtype.isnative):
        raise UsageError(
            f"the array for `{name}` must be writable, C-contiguous, aligned and in native order"
        )
    dense = np.require(array, array.dtype.newbyteorder("="), ("C_CONTIGUOUS", "ALIGNED"))
    return View(_library.HOST, dense.ctypes.data, element, dense.shape, dense)


def _view_torch(name: str, tensor: Any) -> View:
    if tensor.device.type not in ("cpu", "cuda"):
        raise UsageError(f"the tensor for `{name}` is on {tensor.device}, not on the CPU or a CUDA device")
    if not tensor.is_contiguous() or tensor.is_neg():
        raise UsageError(f"the tensor for `{name}` is not dense and row-major; pass a contiguous copy")
    element = _element_type(name, _BY_ARRAY_NAME, str(tensor.dtype).removeprefix("torch."))
    memory = _library.DEVICE if tensor.is_cuda else _library.HOST
    ordinal = tensor.device.index if tensor.is_cuda else None
    return View(memory, tensor.data_ptr(), element, tuple(tensor.shape), tensor, ordinal)


def _export(array: Any) -> tuple[_dlpack.Export, int | None]:
    kind, ordinal = map(int, array.__dlpack_device__())
    if kind in (_dlpack.CPU, _dlpack.CUDA_HOST):
        return _dlpack.export(array, None), None
    if kind not in (_dlpack.CUDA, _dlpack.CUDA_MANAGED):
        raise BufferError(f"it is on DLPack's device type {kind}, not on the CPU or a CUDA device")
    stream = _streams.current_stream(_streams.framework_of(array), ordinal)
    return _dlpack.export(array, _streams.for_dlpack(stream)), ordinal


def _view_dlpack(name: str, array: Any, writable: bool) -> View:
    try:
        export, ordinal = _export(array)
    except BufferError as error:
        raise UsageError(f"the array for `{name}` cannot be shared: {error}") from error
    if not export.dense:
        raise UsageError(f"the array for `{name}` is not dense and row-major; pass a contiguous copy")
    if writable and export.read_only:
        raise UsageError(f"`{name}` is written by a run, but its array is read-only")
    element = _element_type(name, _BY_ARRAY_NAME, export.type_name)
    memory = _library.HOST if ordinal is None else _library.DEVICE
    read_only = export.read_only or _streams.framework_of(array) == "jax"
    return View(memory, export.address, element, export.shape, (export.capsule, array), ordinal, read_only)


def view(name: str, value: Any, *, writable: bool = False) -> View:
    if not is_tensor(value):
        raise UsageError(f"`{name}` needs an array or a tensor, not {type(value).__name__}")
    if isinstance(value, np.ndarray):
        return _view_array(name, value, writable)
    if isinstance(value, DeviceArray):
        element = _element_type(name, _BY_NAME, value.dtype)
        return View(_library.DEVICE, value.address, element, tuple(value.shape), value)
    if _is_torch(value):
        return _view_torch(name, value)
    return _view_dlpack(name, value, writable)
