"""Builds libtx for `pip install`, and puts it into the wheel."""

import os
import subprocess
import sys
import sysconfig
from pathlib import Path
from typing import Any

# pip provides it, for the build alone.
from hatchling.builders.hooks.plugin import interface  # type: ignore[import-not-found, unused-ignore]

NEEDS = "make gcc libc6-dev flex bison libjansson-dev libxxhash-dev zlib1g-dev"


def make(root: str, folder: str) -> Path:
    jobs = len(os.sched_getaffinity(0))
    headers = [header for place in sys.path for header in Path(place).glob("nvidia/*/include/nvtx3")]
    nvtx = [f"NVTX_INCLUDE={header.parent}" for header in headers[:1]]
    try:
        command = ["make", "--silent", f"-j{jobs}", f"BUILD={folder}", *nvtx, f"{folder}/libtx.so"]
        subprocess.run(command, cwd=root, check=True)
    except (OSError, subprocess.CalledProcessError) as error:
        raise SystemExit(
            f"cannot build libtx: {error}\nOn Debian or Ubuntu it takes: apt install {NEEDS}"
        ) from None
    return Path(root, folder, "libtx.so").resolve()


class LibraryHook(interface.BuildHookInterface):  # type: ignore[misc, type-arg, unused-ignore]
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        # An editable package finds the checkout's own library, and so follows `make`.
        if version == "editable":
            make(self.root, "build")
            return
        build_data["force_include"][str(make(self.root, "build/wheel"))] = "tx/libtx.so"
        # ctypes ties the wheel to a platform, but to no version of Python.
        build_data["tag"] = "py3-none-" + sysconfig.get_platform().replace("-", "_").replace(".", "_")
        build_data["pure_python"] = False
