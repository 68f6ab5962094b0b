"""Compiles .tx programs to GPU kernels and runs them, through libtx. docs/python.md is the guide."""

from ._errors import DeviceError, Error, Note, ProgramError, UsageError
from ._handle import Info
from ._memory import DeviceArray
from ._program import Program, compile, compile_file, version

__all__ = [
    "DeviceArray",
    "DeviceError",
    "Error",
    "Info",
    "Note",
    "Program",
    "ProgramError",
    "UsageError",
    "compile",
    "compile_file",
    "version",
]
