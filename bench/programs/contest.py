"""How a case of targets.py is checked and timed."""

import argparse
import functools
import tempfile
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

import measure
import suite
import tx
from measure import Tensors
from programs import CASES
from programs.case import Case
from suite import Record

# On the norm of the difference. That of the narrowest type among a program's tensors holds for them all.
TOLERANCES = {torch.float64: 1e-8, torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 6e-2}
WORST_ERROR_RATIO = 2

warnings.simplefilter("ignore", tx.Note)
torch.backends.cudnn.allow_tf32 = False


def make_inputs(case: Case, program: tx.Program, device: str) -> Tensors:
    torch.manual_seed(0)
    inputs: Tensors = {}
    for name, info in program.inputs.items():
        if info.optional and info.role == "input" and name not in case.recipes:
            continue
        x = torch.randn(info.shape, device=device)
        x = case.recipes[name](x, inputs) if name in case.recipes else x
        inputs[name] = x.to(measure.DTYPES[str(info.dtype)]).contiguous()
    return inputs


def start_peer(case: Case, label: str, inputs: Tensors) -> Callable[[], Any]:
    peer = torch.compile(case.peer, dynamic=False) if label == "compile" else case.peer
    call = functools.partial(peer, **inputs)
    call()
    return call


def relative_error(values: torch.Tensor, truth: torch.Tensor) -> float:
    wide = torch.promote_types(truth.dtype, torch.float32)
    return float((values.to(wide) - truth.to(wide)).norm() / truth.to(wide).norm().clamp_min(1e-30))


def complaints(case: Case, inputs: Tensors, ours: Tensors, theirs: Tensors) -> list[str]:
    """A state is judged by how it has changed, since one step leaves a weight much as it was."""
    tolerance = case.tolerance or max(TOLERANCES.get(x.dtype, 0) for x in (*inputs.values(), *ours.values()))
    found = []
    for name, expected in theirs.items():
        if ours[name].shape != expected.shape:
            found.append(f"{name} is {list(ours[name].shape)}, not {list(expected.shape)}")
            continue
        before = inputs.get(name, 0)
        if not (error := relative_error(ours[name] - before, expected - before)) <= tolerance:
            found.append(f"{name} is off by {error:.3g}")
    return found


def errors_against_f64(truths: tuple[torch.Tensor, ...], results: Tensors) -> dict[str, float]:
    return {
        name: relative_error(result.flatten()[-truth.numel() :], truth.flatten())
        for (name, result), truth in zip(results.items(), truths, strict=True)
    }


def check(case: Case, inputs: Tensors, ours: Tensors) -> Record:
    copies = {name: x.clone() for name, x in inputs.items()}
    outputs = case.peer(**copies)
    names = [name for name in ours if name not in inputs]
    theirs = dict(zip(names, outputs if isinstance(outputs, tuple) else [outputs], strict=True))
    wrong = complaints(case, inputs, ours, theirs | {name: copies[name] for name in ours if name in inputs})
    if not case.exact:
        return {"wrong": wrong}
    truths = case.exact(**inputs)
    errors = {"ours": errors_against_f64(truths, ours), "peer": errors_against_f64(truths, theirs)}
    ratios = {name: errors["ours"][name] / errors["peer"][name] for name in names}
    wrong += [
        f"the error of {name} is {ratio:.2f} times the peer's"
        for name, ratio in ratios.items()
        if not ratio <= WORST_ERROR_RATIO
    ]
    return {"wrong": wrong, "errors_against_f64": errors, "error_ratio": max(ratios.values())}


def contest(case: Case, program: tx.Program, inputs: Tensors, options: argparse.Namespace) -> Record:
    entrant = measure.Entrant(program, inputs)
    row = check(case, inputs, entrant.first_results())
    labels = case.labels[:1] if options.no_compile else case.labels
    rivals = {label: start_peer(case, label, inputs) for label in labels}
    if options.tiny:
        times = suite.time_once(rivals | {"ours": entrant.run})
    else:
        times = measure.race_briefly(entrant, rivals)
    return row | {"us": times.pop("ours"), "peers_us": times, "prepare_s": entrant.prepare_seconds}


def compile_peer(name: str, tiny: bool) -> None:
    case = CASES[name]
    with tx.compile(case.text(), device="cpu") as program:
        program.define(**case.tiny if tiny else case.sizes)
        start_peer(case, case.labels[-1], make_inputs(case, program, "cpu" if tiny else measure.DEVICE))


def measure_case(name: str, options: argparse.Namespace) -> Record:
    """An exception from here means that this process may be unfit for more."""
    machine = {} if options.tiny else measure.machine()
    torch.compiler.reset()
    torch.cuda.empty_cache()  # leaves room for our scratch memory
    case = CASES[name]
    device, sizes = ("cpu", case.tiny) if options.tiny else (measure.DEVICE, case.sizes)
    with tempfile.TemporaryDirectory() as folder, suite.empty_cache():
        path = Path(folder) / f"{name}.tx"
        path.write_text(case.text())
        with tx.compile_file(path, device=device, tune=options.tune) as program:
            program.define(**sizes)
            inputs = make_inputs(case, program, device)
            row = contest(case, program, inputs, options)
        kernels = measure.describe_kernels(path, inputs, options.tune) if options.kernels else []
        return row | suite.plan_of(path, sizes) | {"kernels": kernels, "machine": machine}
