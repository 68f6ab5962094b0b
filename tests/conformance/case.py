"""A conformance case: a program, with comments that say how to run it and what to expect.

A file holds one case, or several that each begin with `# --- case NAME`; line 1 of a case is the next line.

    # args: -i 'x=[1,2]' -D N=3    more arguments, quoted as in a shell; $DIR is the folder of the case
    # expect y: i32[2] = [2,4]     one for every output and state; values may be nan, inf, -inf, true, false
    # exact                        floats must be equal, not only close
    # error 1: 5 table             the exit status; the line (optional); names that the message must have,
                                   apart from the line of the program that it quotes; `5|7` allows either
    # warning name                 the program runs, and standard error has these names
    # file lib/a.tx: def f(x) = x  a line of another file in the folder
    # tensor m.safetensors h.0.w: f32[2] = [1,2]    a tensor of a file in the folder
    # text: bom crlf               the program is written with a byte-order mark, and crlf or cr line ends

Types, shapes, integers, bools, NaN and infinities must match exactly. A finite float may be off by its type's
tolerance times its size, where that size counts as at least 1, or as the tensor's largest if all are below 1.
"""

import functools
import re
import shlex
import struct
import subprocess
import tempfile
from pathlib import Path

from tests.conformance.tensors import compare, parse_tensor, read_safetensors, safetensors
from tests.runner import batch

DIRECTIVE = re.compile(r"# (args:|text:|expect |error (?=\d)|warning |file |tensor |exact$)(.*)")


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
            return problems and problems + ["| " + line for line in stderr.splitlines()]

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
        named = list(zip(parts[::2], parts[1::2], strict=True)) or [(path.stem, head)]
        try:
            cases += [Case(path.stem, name, text) for name, text in named]
        except ValueError as error:
            raise ValueError(f"{path}: {error}") from None
    return cases


def check(case, command, timeout):
    if problems := case.run(command, timeout):
        raise AssertionError("\n    ".join(problems))


def case_tests(folder, command, timeout):
    """Each is named FILE/CASE."""
    return [
        (f"{case.file}/{case.name}", functools.partial(check, case, command, timeout))
        for case in load(folder)
    ]
