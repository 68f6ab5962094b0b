"""Reads, writes and compares the tensors of a case, independently of the product's own readers."""

import json
import math
import re
import struct

TOLERANCE = {"f64": 1e-11, "f32": 2e-5, "f16": 3e-3, "bf16": 2e-2, "f8e4m3": 0, "f8e5m2": 0}
CODES = {
    "bool": "B",
    "i8": "b",
    "i16": "h",
    "i32": "i",
    "i64": "q",
    "u8": "B",
    "u16": "H",
    "u32": "I",
    "u64": "Q",
    "f8e4m3": "B",
    "f8e5m2": "B",
    "f16": "e",
    "bf16": "H",
    "f32": "f",
    "f64": "d",
}

TAGS = {ty: ty.upper().replace("F8", "F8_") for ty in CODES}


def decode(ty, raw):
    values = [v for (v,) in struct.iter_unpack("<" + CODES[ty], raw)]
    if ty == "bf16":
        return [struct.unpack("<f", struct.pack("<I", v << 16))[0] for v in values]
    if ty == "f8e5m2":
        return [struct.unpack("<e", bytes([0, v]))[0] for v in values]
    if ty == "f8e4m3":
        return [
            math.nan
            if v & 127 == 127
            else (-1) ** (v >> 7) * math.ldexp(v & 7 | (8 if v & 120 else 0), max(v >> 3 & 15, 1) - 10)
            for v in values
        ]
    return values


def encode(ty, values):
    if ty == "bf16":
        return b"".join(struct.pack("<f", v)[2:] for v in values)
    return struct.pack(f"<{len(values)}{CODES[ty]}", *values)


def read_safetensors(path):
    raw = path.read_bytes()
    start = 8 + struct.unpack("<Q", raw[:8])[0]
    types, tensors = {tag: ty for ty, tag in TAGS.items()}, {}
    for name, t in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            ty, (begin, end) = types[t["dtype"]], t["data_offsets"]
            tensors[name] = ty, t["shape"], decode(ty, raw[start + begin : start + end])
            if len(tensors[name][2]) != math.prod(t["shape"]):
                raise ValueError(f"the data of {name} does not fit its shape")
    return tensors


def safetensors(tensors):
    header, data = {}, b""
    for name, (ty, shape, values) in tensors.items():
        raw = encode(ty, values)
        header[name] = {"dtype": TAGS[ty], "shape": shape, "data_offsets": [len(data), len(data) + len(raw)]}
        data += raw
    text = json.dumps(header).encode()
    text += b" " * (-len(text) % 8)
    return struct.pack("<Q", len(text)) + text + data


def parse_tensor(text):
    """`y: i32[2] = [2,4]` -> name, (type, shape, values in row-major order)."""

    def flatten(value, shape):
        if isinstance(value, list) != bool(shape) or (shape and len(value) != shape[0]):
            raise ValueError(f"the values do not have the shape: {text}")
        return [x for v in value for x in flatten(v, shape[1:])] if shape else [value]

    m = re.fullmatch(r"(\S+): (\w+)(\[[\d, ]*\])? = (.*)", text.strip())
    if not m or m[2] not in CODES:
        raise ValueError(f"not a tensor: {text}")
    shape = json.loads(m[3] or "[]")
    return m[1], (
        m[2],
        shape,
        flatten(json.loads(m[4].replace("nan", "NaN").replace("inf", "Infinity")), shape),
    )


def compare(name, want, got, exact):
    (ty, shape, wanted), (got_ty, got_shape, values) = want, got
    if (ty, shape) != (got_ty, got_shape):
        return [f"{name}: expected {ty}{shape}, got {got_ty}{got_shape}"]
    tolerance = 0 if exact else TOLERANCE.get(ty, 0)
    floor = min(1, max((abs(w) for w in wanted if math.isfinite(w)), default=0))

    def same(w, g):
        if tolerance and math.isfinite(w):
            return abs(g - w) <= tolerance * max(abs(w), floor)
        return g == w or (g != g and w != w)

    wrong = [k for k, (w, g) in enumerate(zip(wanted, values, strict=True)) if not same(w, g)]
    return [
        f"{name}: {len(wrong)} of {len(wanted)} wrong; element {k} should be {wanted[k]}, is {values[k]}"
        for k in wrong[:1]
    ]
