"""Finds the memory behind an array.

NumPy and PyTorch are asked in their own terms, since their DLPack export refuses some arrays that serve well:
those of ml_dtypes' types, and parameters that require a gradient.
"""

import importlib
import math
import sys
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
    copy: NDArray[Any] | None = None  # of an array that the library cannot read where it lies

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


def is_torch(value: object) -> bool:
    return hasattr(value, "data_ptr") and hasattr(value, "is_cuda")


def is_tensor(value: object) -> bool:
    if isinstance(value, np.generic):  # a number, which takes the declared type
        return False
    return isinstance(value, DeviceArray) or is_torch(value) or hasattr(value, "__dlpack__")


def _is_masked_array(value: object) -> bool:
    return "numpy.ma" in sys.modules and isinstance(value, np.ma.MaskedArray)


def refuse_mask(name: str, value: Any) -> None:
    if isinstance(value, list | tuple):
        for item in value:
            refuse_mask(name, item)
    elif _is_masked_array(value) and np.ma.getmask(value).any():
        raise UsageError(
            f"the array for `{name}` has masked elements, which a tensor cannot have\n"
            "hint: bind `array.filled(value)`, and the mask as an input of its own"
        )


def is_indirect(value: object, view: View) -> bool:
    """Whether a NumPy array is more than the memory of its view."""
    return view.copy is not None or _is_masked_array(value)


def literal(name: str, value: Any, dtype: str) -> NDArray[Any]:
    """Numbers, or nested lists of them, as an array of a declared type that loses nothing but by rounding."""
    refuse_mask(name, value)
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
    refuse_mask(name, array)
    flags = array.flags
    usable = flags.c_contiguous and flags.aligned and array.dtype.isnative
    if writable and not (usable and flags.writeable):
        raise UsageError(
            f"the array for `{name}` must be writable, C-contiguous, aligned and in native order"
        )
    dense = array if usable else np.array(array, array.dtype.newbyteorder("="), order="C")
    return View(_library.HOST, dense.ctypes.data, element, dense.shape, dense, copy=None if usable else dense)


def torch_type(name: str, tensor: Any) -> ElementType:
    return _element_type(name, _BY_ARRAY_NAME, str(tensor.dtype).removeprefix("torch."))


def _view_torch(name: str, tensor: Any) -> View:
    torch, on_gpu = sys.modules["torch"], tensor.is_cuda
    if not on_gpu and not tensor.is_cpu:
        raise UsageError(f"the tensor for `{name}` is on {tensor.device}, not on the CPU or a CUDA device")
    if tensor.layout != torch.strided or not tensor.is_contiguous() or tensor.is_neg():
        raise UsageError(f"the tensor for `{name}` is not dense and row-major; pass a contiguous copy")
    element = torch_type(name, tensor)
    # The storage is the owner, since the tensor lets go of it when it is given another.
    storage, shape = tensor.untyped_storage(), tuple(tensor.shape)
    if 0 not in shape and storage.nbytes() < (tensor.storage_offset() + math.prod(shape)) * element.bytes:
        raise UsageError(f"the tensor for `{name}` has been parted from its memory")
    memory, ordinal = (_library.DEVICE, tensor.get_device()) if on_gpu else (_library.HOST, None)
    return View(memory, tensor.data_ptr(), element, shape, storage, ordinal)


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
    # JAX marks all its arrays as read-only. A new one that nothing has read may be written all the same.
    from_jax = _streams.framework_of(array) == "jax"
    if writable and export.read_only and not from_jax:
        raise UsageError(f"`{name}` is written by a run, but its array is read-only")
    element = _element_type(name, _BY_ARRAY_NAME, export.type_name)
    memory = _library.HOST if ordinal is None else _library.DEVICE
    read_only = export.read_only or from_jax
    return View(memory, export.address, element, export.shape, (export.capsule, array), ordinal, read_only)


def view(name: str, value: Any, *, writable: bool = False) -> View:
    if not is_tensor(value):
        raise UsageError(f"`{name}` needs an array or a tensor, not {type(value).__name__}")
    if isinstance(value, np.ndarray):
        return _view_array(name, value, writable)
    if isinstance(value, DeviceArray):
        element = _element_type(name, _BY_NAME, value.dtype)
        return View(_library.DEVICE, value.address, element, tuple(value.shape), value)
    if is_torch(value):
        return _view_torch(name, value)
    return _view_dlpack(name, value, writable)
