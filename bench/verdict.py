"""Whether our results agree with a peer's."""

import math

import torch
from torch import Tensor

from cases.case import Case, Tensors
from suite import Record

# For each element: twice what `tcc --check` allows, since the peer may be as far from the truth as we are.
STRICT_TOLERANCES = {torch.float32: 2e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}
# On the norm of the difference. That of the narrowest type among a program's tensors holds for them all.
TOLERANCES = {torch.float64: 1e-8, torch.float32: 2e-3, torch.float16: 2e-2, torch.bfloat16: 6e-2}
NEAR_TIES = 0.01  # the share of integers that may differ, if floats went into them


def largest_error(values: Tensor, truth: Tensor) -> float:
    """Relative to the larger of its element and the root mean square."""
    values, truth = values.double(), truth.double()
    scale = truth.abs().clamp_min(truth.square().mean().sqrt())
    return float(((values - truth).abs() / scale).nan_to_num(math.inf, math.inf).max())


def relative_error(values: Tensor, truth: Tensor, start: Tensor | int = 0) -> float:
    """The norm of the error, over that of the way from `start` to the truth."""
    truth = truth.to(torch.promote_types(truth.dtype, torch.float32))
    return float((values - truth).norm() / (truth - start).norm().clamp_min(1e-30))


def error_and_tolerance(
    case: Case, name: str, ours: Tensor, theirs: Tensor, inputs: Tensors
) -> tuple[float, float]:
    """A state is judged by how it has changed, since one step leaves a weight much as it was."""
    if case.strict:
        return largest_error(ours, theirs), STRICT_TOLERANCES.get(ours.dtype, 0)
    own = case.tolerance.get(name) if isinstance(case.tolerance, dict) else case.tolerance
    usual = max(TOLERANCES.get(x.dtype, 0) for x in (ours, *inputs.values()))
    if ours.is_floating_point():
        return relative_error(ours, theirs, inputs.get(name, 0)), own or usual
    return float((ours != theirs).float().mean()), own or NEAR_TIES * (usual > 0)


def complaint(case: Case, name: str, ours: Tensor, theirs: Tensor, inputs: Tensors) -> str | None:
    if ours.shape != theirs.shape or (case.strict and ours.dtype != theirs.dtype):
        return f"{name} is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
    if name in case.selected and ours.min() >= 0 and ours.max() <= theirs.max():
        ours, theirs = (case.selected[name](positions, inputs) for positions in (ours, theirs))
    error, tolerance = error_and_tolerance(case, name, ours, theirs, inputs)
    return None if error <= tolerance else f"{name} is off by {error:.3g}"


def errors_against_f64(truths: tuple[Tensor, ...], results: Tensors) -> dict[str, float]:
    return {
        name: relative_error(result.flatten()[-truth.numel() :], truth.flatten())
        for (name, result), truth in zip(results.items(), truths, strict=True)
    }


def judge(case: Case, inputs: Tensors, ours: Tensors, theirs: Tensors) -> Record:
    wrong = [found for name in ours if (found := complaint(case, name, ours[name], theirs[name], inputs))]
    if not case.exact:
        return {"wrong": wrong}
    truths = case.exact(**inputs)
    errors = {"ours": errors_against_f64(truths, ours), "peer": errors_against_f64(truths, theirs)}
    ratios = {name: errors["ours"][name] / errors["peer"][name] for name in ours}
    wrong += [
        f"the error of {name} is {ratio:.2f} times the peer's"
        for name, ratio in ratios.items()
        if not ratio <= case.error_ratio
    ]
    return {"wrong": wrong, "errors_against_f64": errors, "error_ratio": max(ratios.values())}
