"""tx.h, declared for ctypes."""

import ctypes
import functools
import os
from ctypes import POINTER, c_char_p, c_int, c_int64, c_size_t, c_void_p
from pathlib import Path
from typing import Any

# Each of these is in the order of its enum.
TUNE_LEVELS = ("quick", "off", "full")
ROLES = ("input", "weights", "state", "group", "output")
HOST, DEVICE = range(2)
ID_BYTES = 136

NoteCallback = ctypes.CFUNCTYPE(None, c_void_p, c_char_p)


class Options(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("device", c_char_p),
        ("tune", c_int),
        ("tf32", c_int),
        ("path", c_char_p),
        ("cache_directory", c_char_p),
        ("note", NoteCallback),
        ("progress", c_void_p),
        ("user", c_void_p),
        ("memory_limit", c_size_t),
        ("timeout", ctypes.c_double),
    )


class Info(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("role", c_int),
        ("dtype", c_int),
        ("rank", c_int),
        ("optional", c_int),
        ("shape", POINTER(c_int64)),
        ("bytes", c_size_t),
        ("bounded", ctypes.c_uint64),
        ("from_file", c_int),
        ("member_role", c_int),
        ("whole_shape", POINTER(c_int64)),
        ("first", POINTER(c_int64)),
        ("type_name", c_char_p),
    )


# The result, then the arguments.
_PROTOTYPES: dict[str, tuple[Any, ...]] = {
    "tx_version": (c_char_p,),
    "tx_compile": (c_int, c_char_p, c_size_t, POINTER(Options), POINTER(c_void_p)),
    "tx_compile_file": (c_int, c_char_p, POINTER(Options), POINTER(c_void_p)),
    "tx_copy": (c_int, c_void_p, POINTER(Options), POINTER(c_void_p)),
    "tx_differentiate": (
        c_int,
        c_void_p,
        POINTER(c_char_p),
        POINTER(c_char_p),
        POINTER(Options),
        POINTER(c_void_p),
    ),
    "tx_free": (None, c_void_p),
    "tx_message": (c_char_p, c_void_p),
    "tx_define": (c_int, c_void_p, c_char_p, c_char_p),
    "tx_input_count": (c_int, c_void_p, POINTER(c_int)),
    "tx_input_info": (c_int, c_void_p, c_int, POINTER(Info)),
    "tx_output_count": (c_int, c_void_p, POINTER(c_int)),
    "tx_output_info": (c_int, c_void_p, c_int, POINTER(Info)),
    "tx_shape_function": (c_int, c_void_p, POINTER(c_char_p)),
    "tx_bind": (c_int, c_void_p, c_char_p, c_int, c_int, c_int, POINTER(c_int64), c_void_p),
    "tx_bind_file": (c_int, c_void_p, c_char_p, c_char_p),
    "tx_bind_output": (c_int, c_void_p, c_char_p, c_int, c_void_p, c_size_t),
    "tx_move_output": (c_int, c_void_p, c_char_p, c_void_p),
    "tx_bind_scratch": (c_int, c_void_p, c_void_p, c_size_t),
    "tx_scratch_size": (c_int, c_void_p, POINTER(c_size_t)),
    "tx_prepare": (c_int, c_void_p),
    "tx_save": (c_int, c_void_p, c_char_p),
    "tx_serialize": (c_int, c_void_p, POINTER(c_void_p), POINTER(c_size_t)),
    "tx_device": (c_char_p, c_void_p),
    "tx_launch": (c_int, c_void_p, c_void_p),
    "tx_wait": (c_int, c_void_p, c_void_p),
    "tx_poll": (c_int, c_void_p),
    "tx_write_file": (c_int, c_void_p, c_char_p, c_char_p),
    "tx_fetch": (c_int, c_void_p, c_char_p, c_void_p, c_size_t),
    "tx_make_id": (c_int, c_void_p, c_int, c_char_p),
    "tx_join": (c_int, c_void_p, c_int, c_int, c_char_p),
    "tx_join_communicator": (c_int, c_void_p, c_void_p),
    "tx_join_launcher": (c_int, c_void_p),
    "tx_rank": (c_int, c_void_p, POINTER(c_int), POINTER(c_int)),
}


@functools.cache
def load() -> ctypes.CDLL:
    package = Path(__file__).resolve().parent
    own = (package / "libtx.so", package.parent.parent / "build" / "libtx.so")
    path = os.environ.get("TX_LIBRARY") or next((str(each) for each in own if each.exists()), "libtx.so.1")
    try:
        library = ctypes.CDLL(path)
    except OSError as error:
        raise OSError(f"cannot load libtx: {error}; run `make`, or set TX_LIBRARY to its path") from None
    for name, (result, *arguments) in _PROTOTYPES.items():
        function = getattr(library, name)
        function.restype, function.argtypes = result, arguments
    return library
