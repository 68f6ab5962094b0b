"""Someone who follows one page from its top, in a checkout and with a home folder of their own."""

import doctest
import importlib.util
import os
import re
import shlex
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

from tests.paths import BUILD, TOP
from tests.system.docs import exceptions, stand_ins

PRELUDE = Path(__file__).with_name("prelude.h")
COPIED = ("README.md", "docs", "bench")  # since examples write to them
SMALL = 64
ON_THE_CPU = re.compile(r"(?m)^note: running on the CPU, since .*\n")
# Clients must be built as the library was, which may be with a sanitizer.
COMPILER = f'{shutil.which("cc")} $CFLAGS $LDFLAGS "$@"'
COMMANDS = {
    "sudo": '"$@"',
    "ldconfig": "true",
    "python3": f'{shlex.quote(sys.executable)} "$@"',
    "cc": COMPILER,
}
OF_THE_OUTER_MAKE = ("MAKEFLAGS", "MFLAGS", "MAKELEVEL", "BUILD", "DESTDIR", "TX_BUILD", "TX_LIBRARY")


def link_or_copy_checkout(folder):
    folder.mkdir()
    for path in TOP.iterdir():
        if path.name in COPIED:
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, folder / path.name)
        elif path.name == "Makefile" or (path.is_dir() and path.name not in ("build", "dist", ".git")):
            (folder / path.name).symlink_to(path)
    (folder / "build").mkdir()
    # Clients are built anew, since they hold the library's path.
    sources = {path.name for path in TOP.iterdir()} - {"examples", "bench"}
    for path in BUILD.iterdir():
        if path.name in sources or re.fullmatch(r"tcc.*|lib.*|.*\.a|nvrtc|venv", path.name):
            (folder / "build" / path.name).symlink_to(path)


def environment(home, checkout):
    (home / "bin").mkdir(parents=True)
    for name, command in COMMANDS.items():
        (home / "bin" / name).write_text(f"#!/bin/sh\nexec {command}\n")
        (home / "bin" / name).chmod(0o755)
    return {name: value for name, value in os.environ.items() if name not in OF_THE_OUTER_MAKE} | {
        "HOME": str(home),
        "PREFIX": str(home / ".local"),
        "PATH": os.pathsep.join([str(home / "bin"), str(checkout / "build"), os.environ["PATH"]]),
        "PKG_CONFIG_PATH": str(home / ".local/lib/pkgconfig"),
        "PYTHONPATH": os.pathsep.join(filter(None, [str(TOP / "python"), os.getenv("PYTHONPATH")])),
        "PYTHONUSERBASE": site.getuserbase(),  # which would move with HOME
        "TX_LIBRARY": str(BUILD / "libtx.so"),
        "TX_CACHE_DIR": str(BUILD / "cache"),
        "INSTALL": "no",
        "CUDA_VISIBLE_DEVICES": "",  # what is shown is the output of a machine with no GPU
    }


def shrunk(program):
    """With no number above SMALL in a declaration, and with a value for each size that has none."""

    def shrink(declaration):
        return re.sub(
            r"(?<![\w.])\d+(?![\w.])", lambda number: str(min(int(number[0]), SMALL)), declaration[0]
        )

    program = re.sub(r"(?m)^(size|input|weights|state) .*", shrink, program)
    return "".join(f"size {name} = 7\n" for name in unset_sizes(program)) + program


def unset_sizes(program):
    shapes = " ".join(
        re.findall(r"(?m)^(?:input|weights|state) .*?\[(.*?)\]", re.sub(r" in \w+", "", program))
    )
    return [
        name for name in set(re.findall(r"[A-Za-z]\w*", shapes)) if not re.search(rf"\b{name} <?=", program)
    ]


class Reader:
    def __init__(self, folder):
        self.scratch, self.folder = folder, folder / "tcc"
        link_or_copy_checkout(self.folder)
        self.environment = environment(folder / "home", self.folder)
        self.python = ""

    def call(self, *words, status=0, **options):
        """Gives the output, with the errors."""
        options |= {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "input": options.get("input", "")}
        done = subprocess.run(words, cwd=self.folder, env=self.environment, text=True, timeout=120, **options)
        assert min(done.returncode, 1) == status, f"status {done.returncode}:\n{done.stdout}"
        return done.stdout

    def follow(self, example):
        if example.language == "text":
            pytest.skip(f"{example} is plain text")
        ways = {"tx": self.run_program, "sh": self.run_command, "c": self.run_c, "python": self.run_python}
        assert example.language in ways, "tag it tx, sh, console (with `$ ` before each command), c or python"
        stand_ins.provide(self.folder, example.text)
        ways[example.language](example)

    def run_program(self, example):
        """It is planned as it is written, and its kernels are checked at small sizes."""
        if name := re.match(r"# (\w+\.tx)\n", example.text):
            (self.folder / name[1]).write_text(example.text)
        checkpoints = re.findall(r"(?m)^(?:weights|state) (\w+)\.\*(?!.*\[)", example.text)
        groups = [f"-i{group}=gpt2" for group in checkpoints]
        if groups:
            stand_ins.provide(self.folder, "gpt2")
        elif not unset_sizes(example.text):
            self.call("tcc", "-", "--emit", "plan", input=example.text)
        options = ("--device", "cuda", "--tune", "off", "--seed", "0", "--check")
        assert "check passed" in self.call("tcc-sim", "-", *groups, *options, input=shrunk(example.text))

    def run_command(self, example):
        if reason := exceptions.reason_to_skip(example.text):
            for words in exceptions.simple_commands(example.text):
                exceptions.check_spelling(words)
            pytest.skip(f"{example} `{example.text.partition('  #')[0].strip()}` {reason}")
        # The next command starts with the variables and the folder that this one leaves.
        left = self.scratch / "environment"
        script = f"set -aeo pipefail; trap 'env -0 > {left}' EXIT\n{exceptions.smaller(example.text)}"
        printed = self.call("bash", "-c", script, status=int("error: " in (example.shown or "")))
        self.environment = dict(entry.split("=", 1) for entry in left.read_text().split("\0")[:-1])
        self.folder = Path(self.environment["PWD"])
        if example.shown is not None:
            printed = ON_THE_CPU.sub("", printed)
            agrees = doctest.OutputChecker().check_output(example.shown, printed, doctest.ELLIPSIS)
            assert agrees, f"the page shows:\n{example.shown}\nbut it prints:\n{printed}"

    def run_c(self, example):
        """A fragment is the body of `main`, on the simulated GPU, and every call in it must succeed."""
        calls = re.findall(r"TX_API tx_status (\w+)", (TOP / "include/tx.h").read_text())
        checks = "".join(f"#define {call}(...) must({call}(__VA_ARGS__), __LINE__)\n" for call in calls)
        body = f'#line {example.line} "{example.page.name}"\n' + re.sub(r"(?m)^ *\.\.\.$", "", example.text)
        source = checks + (body if "main(" in body else f"int main(void) {{\nset_up();\n{body}}}\n")
        stand_ins.provide(self.folder, "gpt2")
        warnings = ("-Wall", "-Werror", "-Wno-unused")
        library = (f"-L{BUILD}", "-ltx-sim", f"-Wl,-rpath,{BUILD}")
        headers = ("-I", TOP / "include", "-include", PRELUDE)
        self.call("cc", *warnings, *headers, "-x", "c", "-", "-o", "fragment", *library, input=source)
        self.call("./fragment")

    def run_python(self, example):
        """It follows the blocks before it."""
        if re.search(r"device=.cuda", example.text):
            compile(example.text, str(example), "exec")
            pytest.skip(f"{example} needs a GPU")
        if "import torch" in example.text and not importlib.util.find_spec("torch"):
            compile(example.text, str(example), "exec")
            pytest.skip(f"{example} needs PyTorch")
        self.call("python3", "-c", self.python + example.text)
        self.python += example.text
