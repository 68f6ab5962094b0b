"""Runs the conformance cases of the .tx language against an implementation.

    run [--cases DIR] [--timeout SECONDS] [--jobs N] [NAME...] -- COMMAND...
    run -- build/tcc --device cpu
    run indices 'scan_*' -- build/tcc-batch --device cuda --tune off

Each case runs as `COMMAND TMP/case.tx ARGS -o TMP/out.safetensors`. A NAME is a case or a file of cases (without
`.tx`), and may have wildcards. The exit status is 0 only if some case ran and none failed.

A file holds one case, or several that each begin with `# --- case NAME`; line 1 of a case is the line after that.
These comments say how to run a case and what to expect:

    # args: -i 'x=[1,2]' -D N=3     more arguments, quoted as in a shell; $DIR is the folder of the case
    # expect y: i32[2] = [2,4]      one for every output and state; values may be nan, inf, -inf, true, false
    # exact                         floats must be equal, not only close
    # error 1: 5 table              the exit status; the line (optional); names that the message must have, apart
                                    from the line of the program that it quotes; `5|7` allows either number
    # warning name                  the program runs, and standard error has these names
    # file lib/a.tx: def f(x) = x   a line of another file in the folder
    # tensor m.safetensors h.0.w: f32[2] = [1,2]    a tensor of a file in the folder
    # text: bom crlf                the program is written with a byte-order mark, and with crlf or cr line ends

Types, shapes, integers, bools, NaN and infinities must match exactly. A finite float may be off by its type's
tolerance times its size, where that size counts as at least 1, or as the tensor's largest if all are below 1.
"""

import argparse
import fnmatch
import json
import math
import re
import shlex
import struct
import subprocess
import sys
import tempfile
from pathlib import Path

from tests.runner import batch, cores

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
DIRECTIVE = re.compile(r"# (args:|text:|expect |error (?=\d)|warning |file |tensor |exact$)(.*)")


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

    wrong = [k for k, (w, g) in enumerate(zip(wanted, values)) if not same(w, g)]
    return [
        f"{name}: {len(wrong)} of {len(wanted)} wrong; element {k} should be {wanted[k]}, is {values[k]}"
        for k in wrong[:1]
    ]


class Case:
    def __init__(self, file, name, text):
        self.file, self.name, self.lines = file, name, []
        self.args, self.text, self.expected, self.error, self.exact, self.files = [], [], {}, None, False, {}
        self.warning, checkpoints = [], {}
        for line in text.split("\n"):
            m = DIRECTIVE.match(line)
            self.lines.append("#" if m else line)
            word, rest = (m[1].strip(": "), m[2]) if m else ("", "")
            if word == "args":
                self.args += shlex.split(rest)
            elif word == "text":
                self.text += rest.split()
            elif word == "expect":
                self.expected.update([parse_tensor(rest)])
            elif word == "warning":
                self.warning += rest.split()
            elif word == "exact":
                self.exact = True
            elif word == "error":
                status, lines, names = re.fullmatch(
                    r"([\d|]+):? *(?:([\d|]+)(?::\d+)?(?= |$))?(.*)", rest
                ).groups()
                self.error = status, lines, names.split()
            elif word == "file":
                path, content = rest.split(":", 1)
                self.files[path] = self.files.get(path, b"") + content[1:].encode() + b"\n"
            elif word == "tensor":
                path, tensor = rest.split(" ", 1)
                checkpoints.setdefault(path, {}).update([parse_tensor(tensor)])
        self.files |= {path: safetensors(tensors) for path, tensors in checkpoints.items()}
        end = "\r\n" if "crlf" in self.text else "\r" if "cr" in self.text else "\n"
        self.files["case.tx"] = ("\ufeff" * ("bom" in self.text) + end.join(self.lines)).encode()
        if bool(self.expected) == bool(self.error):
            raise ValueError(f"{name} needs either `# expect` or `# error`")

    def run(self, command, timeout):
        """What went wrong, as a list of lines."""
        with tempfile.TemporaryDirectory(prefix="tx-case-") as folder:
            for path, content in self.files.items():
                Path(folder, path).parent.mkdir(parents=True, exist_ok=True)
                Path(folder, path).write_bytes(content)
            out = Path(folder, "out.safetensors")
            argv = [
                *command,
                f"{folder}/case.tx",
                *(a.replace("$DIR", folder) for a in self.args),
                "-o",
                str(out),
            ]
            try:
                child = batch.run(argv, timeout=timeout)
            except subprocess.TimeoutExpired:
                return [f"no result after {timeout:g} s"]
            except OSError as e:
                return [f"cannot start: {e}"]
            stderr = child.stderr.replace(folder + "/", "")
            status = self.error[0] if self.error else "0"
            if str(child.returncode) not in status.split("|"):
                problems = [f"expected exit status {status}, got {child.returncode}"]
            else:
                problems = self.check_message(stderr, out) if self.error else self.check_outputs(out)
                problems += self.unnamed(self.warning, stderr)
            return problems and problems + ["| " + line for line in stderr.splitlines()[:8]]

    def check_message(self, stderr, out):
        _, lines, names = self.error
        problems = ["an output file was written"] if out.exists() else []
        if not re.search(rf"case\.tx:({lines}):(\d+:)? error: " if lines else "error: ", stderr):
            problems.append(f"no `case.tx:{lines}:COLUMN: error: ...`" if lines else "no `error: ...`")
        return problems + self.unnamed(names, stderr[max(stderr.find("error: "), 0) :])

    def unnamed(self, names, message):
        for line in sorted((line.strip() for line in self.lines), key=len, reverse=True):
            message = re.sub(rf"(?m)^[\s\d|]*{re.escape(line)}\s*$", "", message) if line else message
        return [
            f"no message names `{name}`"
            for name in names
            if not re.search(rf"(?<!\w){re.escape(name)}(?!\w)", message)
        ]

    def check_outputs(self, out):
        try:
            got = read_safetensors(out)
        except (OSError, ValueError, KeyError, TypeError, AttributeError, struct.error) as e:
            return [f"no readable output file: {e}"]
        problems = [f"{name}: not an output or state" for name in got if name not in self.expected]
        for name, want in self.expected.items():
            problems += compare(name, want, got[name], self.exact) if name in got else [f"{name}: missing"]
        return problems


def load(folder):
    cases = []
    for path in sorted(folder.glob("*.tx")):
        head, *parts = re.split(r"(?m)^# --- case (\S+) *\n", path.read_text(encoding="utf-8"))
        try:
            cases += [
                Case(path.stem, name, text)
                for name, text in list(zip(parts[::2], parts[1::2])) or [(path.stem, head)]
            ]
        except ValueError as e:
            sys.exit(f"{path}: {e}")
    return cases


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--cases", type=Path, default=Path(__file__).with_name("cases"), metavar="DIR")
    parser.add_argument("--timeout", type=float, default=60, metavar="SECONDS")
    parser.add_argument("--jobs", type=int, default=1, metavar="N")
    split = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    args, command = parser.parse_intermixed_args(sys.argv[1:split]), sys.argv[split + 1 :]
    if not command:
        parser.error("give the command after --")

    def named(case, pattern):
        return fnmatch.fnmatchcase(case.name, pattern) or fnmatch.fnmatchcase(case.file, pattern)

    cases = load(args.cases)
    for pattern in args.names:
        if not any(named(case, pattern) for case in cases):
            parser.error(f"no case is named {pattern}")
    cases = [case for case in cases if any(named(case, pattern) for pattern in args.names or ["*"])]
    failed = 0
    with cores.pool(args.jobs) as pool:
        for case, problems in zip(cases, pool.map(lambda case: case.run(command, args.timeout), cases)):
            if problems:
                failed += 1
                print(f"FAIL {case.name} ({case.file}.tx)", *problems, sep="\n    ", flush=True)
    print(f"{len(cases) - failed} passed, {failed} failed")
    return 0 if cases and not failed else 1


if __name__ == "__main__":
    sys.exit(main())
