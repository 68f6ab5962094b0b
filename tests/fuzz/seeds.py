"""seeds.py SIMULATOR FOLDER writes the inputs that each fuzzer starts from, in a folder of its name."""

import io
import os
import re
import struct
import subprocess
import sys
import tempfile
import zipfile
import zlib
from pathlib import Path

import ml_dtypes
import numpy as np
import safetensors.numpy

from tests.paths import TOP

TYPES = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", ml_dtypes.bfloat16]
BLOCK = np.arange(24).reshape(2, 3, 4)
ARRAYS = [BLOCK[0].astype(dtype) for dtype in TYPES] + [
    np.asfortranarray(BLOCK.astype(">i2")),
    np.array([np.inf, np.nan, -0.0, 1e300, 5e-324]),
    np.ones(9, ml_dtypes.float8_e4m3fn),
    np.float32(1),
    np.zeros((3, 0)),
    np.zeros(2, [("a", "f4"), ("b", "i1", (2,))]),
]


def written(write, *arguments, **options):
    file = io.BytesIO()
    write(file, *arguments, **options)
    return file.getvalue()


def source():
    for pattern in ("tests/conformance/cases/*.tx", "examples/*.tx", "bench/*/*.tx"):
        for path in sorted(TOP.glob(pattern)):
            for case in re.split(rb"(?m)^# --- case .*", path.read_bytes()):
                yield re.sub(rb"(?m)^#.*\n", b"", case)
    yield b'import "lib.tx"\ninput x: f32[4]\noutput y = twice(x)\n\fdef twice(v) = 2 * v'
    yield b"weights model.*\nx = model.bias\nfor l < 2 { x = x @ model.h[l].w + (model.b ?? 0) }\noutput x"
    yield "input x: f32\r\noutput y = x \u2212 1".encode("utf-16")


def npy():
    for number, array in enumerate(ARRAYS):
        yield written(np.lib.format.write_array, np.asarray(array), version=(1 + number % 3, 0))


def deflate_plainly(file, member):
    """At level 0, a change to a byte of the archive is a change to a byte of the member."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=0) as archive:
        archive.writestr("x.npy", member)


def npz():
    for save in (np.savez, np.savez_compressed):
        for first in range(0, len(ARRAYS), 2):
            yield written(save, *ARRAYS[first : first + 2])
    for array in ARRAYS[::4]:
        yield written(deflate_plainly, written(np.save, array))
    yield made_by_tcc("output y[i < 2] = i16(i)\noutput z = 0.5", "-o", "made.npz")


def safetensors_files():
    for first in range(len(TYPES)):
        yield safetensors.numpy.save({"a": ARRAYS[first], "b.0": np.ones((), "f4")}, {"format": "pt"})
    yield made_by_tcc("output y[i < 3] = f8e4m3(i)\noutput z[i < 2] = f8e5m2(i)", "-o", "made.safetensors")


def text():
    sheets = [
        "1,2,3\n4,5,6\n",
        "\ufeffa;b\r\n1,5;2,5\r\n\r\n3;\r\n",
        "# made by savetxt\n1.000e+00 2.5e-01\nnan -inf\n",
        ',"x, y",z\n0,1,True\n1,NA,false\n',
        "sep=;\n1.234,5;\u22122\n",
        "7\t18446744073709551615\n",
    ]
    for number, sheet in enumerate(sheets):
        for dtype, rank, encoding in ((13, 2, "utf-8"), (4, 2, "utf-16"), (9, 1, "utf-8")):
            yield bytes([number, dtype, rank, 0, 0]) + sheet.encode(encoding)


def made_by_tcc(program, option, name):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "main.tx").write_text(program)
        # With an H100's multiprocessors, an embedded cache has the keys that the fuzzer's plans ask for.
        env = os.environ | {"TX_SIM_MULTIPROCESSORS": "132", "TX_CACHE_DIR": folder}
        words = [Path(sys.argv[1]).resolve(), "main.tx", "--tune", "off", option, name]
        subprocess.run(words, cwd=folder, env=env, check=True, stdout=subprocess.DEVNULL)
        return Path(folder, name).read_bytes()


def with_short_images(saved):
    """The images are most of a file, and nothing that is fuzzed looks into them."""
    at = 28 + struct.unpack_from("<Q", saved, 20)[0] + 16
    kept = bytearray(saved[:at])
    while at < len(saved) - 4:
        key, length = struct.unpack_from("<16sQ", saved, at)
        entry = saved[at + 24 :][: min(length, 12)]
        kept += struct.pack("<16sQ", key, len(entry)) + entry
        at += 24 + length
    struct.pack_into("<Q", kept, 12, len(kept) + 4)
    return kept + struct.pack("<I", zlib.crc32(kept))


def saved():
    yield (TOP / "tests/system/files/version1.txp").read_bytes()
    program = "input x: f32[64, 512]\noutput y[i] = sum[j](x[i, j])\noutput z[j] = max[i](x[i, j])"
    yield with_short_images(made_by_tcc(program, "--save", "made.txp"))


def main():
    makers = {
        "source": source,
        "npy": npy,
        "npz": npz,
        "safetensors": safetensors_files,
        "text": text,
        "saved": saved,
    }
    for name, make in makers.items():
        folder = Path(sys.argv[2], name)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(make()):
            (folder / str(number)).write_bytes(seed)


if __name__ == "__main__":
    main()
