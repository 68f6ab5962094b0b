"""Prints the CUDA major version of the driver if there is a GPU, and nothing otherwise.

It asks the driver and not tcc, so that a bug in tcc cannot pass for a machine with no GPU.
"""

import ctypes


def main() -> None:
    try:
        driver = ctypes.CDLL("libcuda.so.1")
    except OSError:
        return
    version = ctypes.c_int()
    if driver.cuInit(0) == 0 and driver.cuDriverGetVersion(ctypes.byref(version)) == 0:
        print(version.value // 1000)


if __name__ == "__main__":
    main()
