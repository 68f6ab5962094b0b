"""The kinds of suite. Each makes jobs from the arguments in its row of tests/suites.py."""

import functools
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass, replace
from pathlib import Path

from tests.conformance.case import case_tests
from tests.kernels import suites as kernel_suites
from tests.paths import TOP
from tests.runner import batch, scripts
from tests.runner.pool import SKIPPED, Result, chosen, jobs_of

NEEDS_THE_CARD = ("endurance", "replay")  # they read how much memory is free
RANDOM_SHARD = 50


@dataclass(frozen=True)
class Setting:
    """Where and how a suite runs."""

    build: Path
    jobs: int
    only: list[str]
    kernel_command: str  # the build of the command that runs kernels
    prefix: tuple = ()  # words before each command
    test_seconds: int = 120
    script_seconds: int | None = None
    rehearse: bool = False

    def command(self, name, *words):
        """A name with no slash is a program of the build."""
        return [*self.prefix, str((TOP if "/" in name else self.build) / name), *words]

    def scripts(self, named_words, **how):
        return [
            scripts.script(name, [*self.prefix, *words], self.script_seconds, **how)
            for name, words in chosen(named_words, self.only)
        ]


def at_dashes(words):
    end = words.index("--") if "--" in words else len(words)
    return words[:end], words[end + 1 :]


def python(module, *roots):
    """The command that runs a module, which may import from those folders of the product."""
    path = os.pathsep.join(filter(None, [*(str(TOP / root) for root in roots), os.getenv("PYTHONPATH")]))
    return [*["env", f"PYTHONPATH={path}"] * bool(roots), sys.executable, "-m", module]


# ---- Programs that are checked one by one


def cases(words, setting, stride=1):
    """FOLDER... [-- COMMAND]"""
    folders, command = at_dashes(words)
    command = command or [setting.kernel_command, "--device", "cuda", "--tune", "off"]
    command = setting.command(*command)
    tests = [
        test
        for folder in folders
        for test in case_tests(TOP / "tests/conformance" / folder, command, setting.test_seconds)
    ]
    return jobs_of(chosen(chosen(tests, ["products"] * setting.rehearse), setting.only)[::stride])


def some_cases(words, setting):
    """STRIDE FOLDER... [-- COMMAND]"""
    return cases(words[1:], setting, int(words[0]))


def mesh_cases(words, setting):
    """RANKS... They share one GPU, and the cases that have no mesh are left out."""
    folder, options = TOP / "tests/conformance/cases", ("--device", "cuda", "--tune", "off", "--gpus")
    command = [
        "env",
        "TX_SHARE_GPU=1",
        "NCCL_IB_DISABLE=1",
        *setting.command(one_at_a_time(setting), *options),
    ]
    tests = [
        (f"{ranks}/{name}", test)
        for ranks in words
        for name, test in case_tests(folder, [*command, ranks], setting.test_seconds)
        if name.startswith(("mesh/", "mesh_corners/"))
    ]
    return jobs_of(chosen(tests[: 1 if setting.rehearse else None], setting.only))


def one_at_a_time(setting):
    """The command that is no batch build, since a process that has started CUDA cannot fork ranks."""
    return setting.kernel_command.removesuffix("-batch")


def kernels(words, setting, wrapper=()):
    """The arguments of `python3 -m tests.kernels`, but for the name of the command."""
    own, more = at_dashes(words)
    if setting.rehearse:
        own, more = [*own, "--tiny", "--count=1", "--stride=40"], ["--tune", "off"]
    command = [*wrapper, *setting.command(setting.kernel_command, *more)]
    options = kernel_suites.parse_options([*own, f"--timeout={setting.test_seconds}", "--", *command])
    return jobs_of(chosen(kernel_suites.kernel_tests(options), setting.only), options.command)


def real_nvrtc(words, setting):
    return kernels(words, replace(setting, kernel_command="tcc"))


def under_compute_sanitizer(tool, words, setting):
    program = shutil.which("compute-sanitizer") or shutil.which("/usr/local/cuda/bin/compute-sanitizer")
    if not program:
        return [lambda: [Result(tool, {SKIPPED: 1}, "compute-sanitizer is not installed", 0)]]
    return kernels(words, setting, (program, "--tool", tool, "--error-exitcode", "9"))


racecheck = functools.partial(under_compute_sanitizer, "racecheck")
memcheck = functools.partial(under_compute_sanitizer, "memcheck")


def run_example(path):
    done = batch.run([path])
    assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}{done.stderr}"


def examples(words, setting):
    """Those that need files are run by tests/system/models."""
    needing_files = ("generate", "serve", "train")
    names = [path.stem for path in sorted(TOP.glob("examples/*.c")) if path.stem not in needing_files]
    tests = [(name, functools.partial(run_example, setting.build / "examples" / name)) for name in names]
    return jobs_of(chosen(tests, setting.only))


# ---- Programs that have many tests


def script(words, setting):
    return setting.scripts([("all", words)])


def criterion(words, setting):
    """A job for each of Criterion's suites."""
    runner = setting.command("tx-tests")
    listing = subprocess.run([*runner, "--list"], capture_output=True, text=True, check=True).stdout
    for suite, lines in re.findall(r"(?m)^(\w+): \d+ tests?\n((?:\W.*\n)+)", listing):
        tests = [(f"{suite}/{name}", name) for name in re.findall(r"(?m)^\W+(\w+)", lines)]
        if names := [name for _, name in chosen(tests, setting.only)]:
            pattern = "*" if len(names) == len(tests) else f"@({'|'.join(names)})"
            more = ["--jobs=1", f"--timeout={setting.test_seconds}", f"--filter={suite}/{pattern}"]
            count = functools.partial(scripts.count_criterion, len(names))
            yield scripts.script(suite, [*runner, *more], setting.script_seconds, count)


def pytest(belongs, words, setting):
    """A job for each file that belongs. What --only gives is pytest's -k, which only pytest can apply."""
    paths = [path.relative_to(TOP) for path in sorted(TOP.glob("tests/**/test_*.py")) if belongs(path)]
    words = [*setting.prefix, *python("pytest"), "-p", "no:cacheprovider", "--tb=short", *words]
    words += ["-o", f"faulthandler_timeout={setting.test_seconds}"]  # which shows where one hangs
    if setting.only:
        wanted = " or ".join(setting.only)
        return [scripts.script(wanted, [*words, "-k", wanted, *paths], setting.script_seconds)]
    return [scripts.script(path.name, [*words, path], setting.script_seconds) for path in paths]


def only_runs_the_command(path):
    """These can test a sanitized build. The others load the library into Python, measure its memory, race
    with it, or spend their time in simulated kernels, which are not sanitized."""
    others = ("test_digits.py", "test_attention.py", "test_interrupt.py")
    return (path.match("system/cli/*") and path.name not in others) or path.match("system/files/*_files.py")


def uses_a_gpu(path):
    """One that links a program needs objects that a bundle lacks, and runs that on the simulator."""
    text = path.read_text()
    has_torch_on_cuda = 'importorskip("torch")' in text and "cuda" in text
    return path.parent.name == "gpu" or (has_torch_on_cuda and "link_example" not in text)


TIMING, RANKS = "gpu/test_times.py", "gpu/test_ranks*.py"

command_pytests = functools.partial(pytest, only_runs_the_command)
other_pytests = functools.partial(pytest, lambda path: not only_runs_the_command(path))
timing_pytests = functools.partial(pytest, lambda path: path.match(TIMING))
ranks_pytests = functools.partial(pytest, lambda path: path.match(RANKS))
gpu_pytests = functools.partial(
    pytest, lambda path: uses_a_gpu(path) and not path.match(TIMING) and not path.match(RANKS)
)


def random_programs(words, setting):
    """The arguments of `python3 -m tests.random`. It shares the cores with other jobs."""
    return script([*python("tests.random"), f"--jobs={max(1, setting.jobs // 2)}", *words], setting)


def marked_programs(words, setting):
    """COUNT. Seed 0 is sensitive to rounding, and so few programs cannot spare one."""
    count = 1 if setting.rehearse else words[0]
    command = ["env", "NCCL_IB_DISABLE=1", setting.build / one_at_a_time(setting)]
    return random_programs(["--marks", "--first=1", f"--count={count}", "--", *command], setting)


def random_shards(words, setting):
    """COUNT. The shards' seeds are far enough apart for those that are not counted."""
    total, count = (4, 4) if setting.rehearse else (int(words[0]), RANDOM_SHARD)
    tool = [*python("tests.random"), "--no-shrink", "--jobs=1", f"--count={count}"]
    shards = [
        (f"from_seed{first}", [*tool, f"--first={first}", "--", setting.build / setting.kernel_command])
        for first in range(0, 2 * total, 2 * count)
    ]
    return setting.scripts(shards, is_pinned=True)


def fuzz_seeds(words, setting):
    names = [path.stem.removesuffix("_fuzzer") for path in sorted(TOP.glob("tests/fuzz/*_fuzzer.c"))]
    runs = [
        (name, [setting.build / f"{name}-fuzzer", *sorted((setting.build / "seeds" / name).iterdir())])
        for name in names
    ]
    return setting.scripts(runs, count=scripts.count_seeds)


def gpu_programs(needs_the_card, words, setting):
    names = [path.stem for path in sorted(TOP.glob("tests/gpu/*.c"))]
    own = [name for name in names if (name in NEEDS_THE_CARD) == needs_the_card]
    return setting.scripts([(name, [setting.build / "tests/gpu" / name]) for name in own])


lone_programs = functools.partial(gpu_programs, True)
sharing_programs = functools.partial(gpu_programs, False)


def full_size_models(words, setting):
    """MODEL... -- the options of tests/gpu/full_size.py"""
    names, options = at_dashes(words)
    options += ["--tiny", "--device=cpu", "--prompt=3", "--steps=2"] * setting.rehearse
    tool = python("tests.gpu.full_size", "python", "bench")
    return setting.scripts([(name, [*tool, *options, name]) for name in names])


def published_models(words, setting):
    return script([*python("tests.system.models.published", "python"), *words], setting)
