"""Runs a random program with --check, and says what came of it."""

import json
import os
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from tests.paths import BUILD
from tests.random.inputs import inputs_for
from tests.runner import batch

AGREED = "agreed"
REFUSED = "refused"  # by the reference too, so the program is at fault
SENSITIVE = "sensitive"  # it disagrees, but so does the reference when it rounds at random
WRONG, BROKEN = "wrong", "broken"  # a wrong result, or none

EXACT_TOLERANCE = 1e-4  # for narrow results that no rounding can reach, where --check is too lenient
TRIALS = (1, 4, 24)  # of rounding at random; the first nearly always settles it


@dataclass(frozen=True)
class Verdict:
    kind: str
    detail: str = ""
    report: dict | None = None

    @property
    def is_failure(self):
        return self.kind in (WRONG, BROKEN)


def settings(text):
    """The environment and the options that a program's first line gives."""
    words = text.split("\n")[0][1:].split() if text.startswith("#") else []
    variables = dict(word.split("=") for word in words if word.startswith("TX_"))
    return variables, [word for word in words if not word.startswith("TX_")]


def write_case(text, stem):
    """Writes the program and its data, and gives the arguments that run them."""
    program, data = stem.with_suffix(".tx"), stem.with_suffix(".npz")
    program.write_text(text)
    if arrays := inputs_for(text):
        np.savez(data, **arrays)
    return [str(program), *(["-i", str(data)] if arrays else []), "--seed", "1", *settings(text)[1]]


def run(command, text, *more, timeout=120):
    with tempfile.TemporaryDirectory() as folder:
        words = [*map(str, command), *write_case(text, Path(folder) / "program"), *more]
        environment = {"TX_SIM_OPTIMIZE": "0"} | os.environ | settings(text)[0] | {"TX_CACHE_DIR": folder}
        try:
            done = batch.run(words, environment, timeout)
        except subprocess.TimeoutExpired:
            return subprocess.CompletedProcess(words, -1, "", f"error: no end after {timeout} s")
        done.stderr = done.stderr.replace(folder + "/", "")
        return done


def under_a_limit(command, text, share):
    """With `--memory`, that share of the way from what it is said to need to what it would take."""
    plain, least = (
        run(command, text, "--emit", "plan", "--json"),
        run(command, text, "--emit", "plan", "--memory=1"),
    )
    if plain.returncode or not (found := re.search(r"it needs ([\d.]+) (\w?)B", least.stderr)):
        return text
    need = round(float(found[1]) * 1000 ** ["", "k", "M", "G"].index(found[2]))
    spare = json.loads(plain.stdout)["memory_bytes"] - need
    return text.replace("\n", f" --memory {need + int(share * spare)}\n", 1) if spare > 0 else text


def on_one_rank(text):
    return re.sub(r" --gpus \d+", "", text, count=1)


def run_reference(text):
    return run([BUILD / "tcc", "--device", "cpu"], on_one_rank(text), "--json")


def complaint(done):
    said = re.sub(r"(?m)^.*(note|warning): .*\n(^\s.*\n)*", "", done.stderr)
    return f"status {done.returncode}: {said[:600]}"


def checks(done):
    return {output["name"]: output["check"] for output in json.loads(done.stdout)["outputs"]}


def is_doubtful(check):
    return not check["passed"] or check["near_ties"] or float(check["error"]) > EXACT_TOLERANCE


def is_explained(check, noise):
    if noise["near_ties"] or not noise["passed"]:
        return True
    return float(noise["error"]) > (0 if check["passed"] else float(check["error"]) / 4)


def is_alike(marked, plain):
    """The values count only where they are those of the marked program's reference."""
    if any(marked[field] != plain[field] for field in ("name", "type", "shape")):
        return False
    ours, theirs = (np.array([each["min"], each["mean"], each["max"]], "f8") for each in (marked, plain))
    scale = np.abs(theirs[np.isfinite(theirs)]).max(initial=0)
    return is_doubtful(marked["check"]) or np.allclose(ours, theirs, 0, 10 * EXACT_TOLERANCE * scale, True)


def change_by_marks(text, report):
    """--check evaluates the program with its marks, which one rank ignores."""
    done = run_reference(text)
    if done.returncode:
        return f"only on one rank, {complaint(done)}"
    pairs = zip(report["outputs"], json.loads(done.stdout)["outputs"], strict=True)
    return next(
        (f"{ours}, but unmarked {theirs}" for ours, theirs in pairs if not is_alike(ours, theirs)), ""
    )


def judge(command, text):
    done = run(command, text, "--check", "--json")
    if done.returncode not in (0, 4):
        reference = run_reference(text)
        refused = done.returncode == reference.returncode == 1
        return Verdict(REFUSED if refused else BROKEN, complaint(done))
    report = json.loads(done.stdout)
    if change := on_one_rank(text) != text and change_by_marks(text, report):
        return Verdict(WRONG, change, report)
    doubtful = {name: check for name, check in checks(done).items() if is_doubtful(check)}
    return weigh(text, doubtful, report) if doubtful else Verdict(AGREED, "", report)


def weigh(text, doubtful, report):
    for trials in TRIALS:
        noisy = ["env", f"TX_NOISY_TRIALS={trials}", BUILD / "tcc-noisy", "--device", "cpu"]
        noises = checks(run(noisy, on_one_rank(text), "--check", "--json", timeout=None))
        unexplained = [name for name, check in doubtful.items() if not is_explained(check, noises[name])]
        if not unexplained:
            passed = all(check["passed"] for check in doubtful.values())
            return Verdict(AGREED if passed else SENSITIVE, "", report)
    name = unexplained[0]
    return Verdict(WRONG, f"{name}: {doubtful[name]}; rounding explains {noises[name]['error']}", report)
