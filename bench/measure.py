"""Checks one workload against its peer, then races them. This is all that touches the GPU."""

import contextlib
import functools
import math
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import torch._inductor.config

import suite
import tx
from suite import WORKLOADS, Record
from workloads import peers

Tensors = dict[str, torch.Tensor]

DEVICE = "cuda"
DTYPES = peers.DTYPES | {"f16": torch.float16, "f64": torch.float64, "i32": torch.int32}

# Twice what `tcc --check` allows, since the peer may be as far from the truth as we are.
TOLERANCES = {torch.float32: 2e-4, torch.float16: 2e-2, torch.bfloat16: 1e-1}

# A run slower than this gets fewer samples, or its race would take minutes.
SLOW_SECONDS = 0.02

# Either side of a near tie is right, so a position is judged by the value that it selects.
JUDGED_BY: dict[tuple[str, str], Callable[[Tensors, torch.Tensor], torch.Tensor]] = {
    ("nearest", "label"): lambda inputs, label: ((inputs["x"] - inputs["c"][label]) ** 2).sum(1),
}

# These must also be as near to the result in f64 as their peer is.
HELD_TO_PEERS_ERROR = ("matmul_f32",)

# What fills the caches shares the GPU, so the configurations that it finds fastest must not be kept.
torch._inductor.config.autotune_local_cache = False


class Entrant:
    """Our program at one level of tuning, with outputs and states of its own."""

    def __init__(self, program: tx.Program, inputs: Tensors) -> None:
        self.program = program
        self.device = next(iter(inputs.values())).device
        self.results: Tensors = {}
        states = {name: inputs[name].clone() for name, info in program.inputs.items() if info.role == "state"}
        for name, tensor in (inputs | states).items():
            program.bind(name, tensor)
        for name, info in program.outputs.items():
            self.results[name] = states[name] if name in states else self.add_output(info)
        if self.device.type == DEVICE:
            torch.cuda.synchronize()
        began = time.perf_counter()
        program.prepare()
        self.prepare_seconds = time.perf_counter() - began

    def add_output(self, info: tx.Info) -> torch.Tensor:
        """It starts as NaN or -1, so that an element that is never written shows."""
        dtype = DTYPES[str(info.dtype)]
        tensor = torch.full(
            info.shape, math.nan if dtype.is_floating_point else -1, dtype=dtype, device=self.device
        )
        self.program.bind_output(info.name, tensor)
        return tensor

    def stream(self) -> int | None:
        return int(torch.cuda.current_stream().cuda_stream) if self.device.type == DEVICE else None

    def launch(self) -> None:
        self.program.launch(self.stream())

    def run(self) -> float:
        """Returns the seconds that it took."""
        began = time.perf_counter()
        self.program.run(self.stream())
        return time.perf_counter() - began

    def first_results(self) -> Tensors:
        self.run()
        if self.device.type == DEVICE:
            return self.results
        # A state in host memory is not updated in place.
        states = [name for name in self.results if name in self.program.inputs]
        fetched = {name: torch.tensor(self.program.fetch(name).astype("f4")) for name in states}
        return self.results | {name: state.to(self.results[name].dtype) for name, state in fetched.items()}


def difference(ours: torch.Tensor, theirs: torch.Tensor) -> float:
    """The largest error, relative to the larger of its element and the root mean square."""
    ours, theirs = ours.double(), theirs.double()
    scale = theirs.abs().clamp_min(theirs.square().mean().sqrt())
    return float(((ours - theirs).abs() / scale).nan_to_num(math.inf, math.inf).max())


def complaints(name: str, inputs: Tensors, results: Tensors, expected: tuple[torch.Tensor, ...]) -> list[str]:
    found = []
    for (output, ours), theirs in zip(results.items(), expected, strict=True):
        if ours.shape != theirs.shape or ours.dtype != theirs.dtype:
            found.append(
                f"{output} is {ours.dtype}{list(ours.shape)}, not {theirs.dtype}{list(theirs.shape)}"
            )
            continue
        judge = JUDGED_BY.get((name, output))
        if judge and ours.min() >= 0 and ours.max() <= theirs.max():
            ours, theirs = judge(inputs, ours), judge(inputs, theirs)
        error = difference(ours, theirs)
        if error > TOLERANCES.get(ours.dtype, 0):
            found.append(f"{output} is off by {error:.3g}")
    return found


def errors_against_f64(name: str, inputs: Tensors, results: Tensors) -> dict[str, float]:
    """The norm of each result's error, relative to that of the result."""
    truth = peers.WORKLOADS[name].reference(**{key: tensor.double() for key, tensor in inputs.items()})
    return {label: float((result - truth).norm() / truth.norm()) for label, result in results.items()}


def start_peers(name: str, inputs: Tensors, only_first: bool) -> tuple[Record, tuple[torch.Tensor, ...]]:
    """The calls of the peers that run here, and a copy of the first one's outputs."""
    torch.compiler.reset()
    calls: Record = {}
    expected: tuple[torch.Tensor, ...] = ()
    for label, prepare in peers.peers(peers.WORKLOADS[name], inputs).items():
        try:
            call = prepare()
            outputs = call()
            torch.cuda.synchronize()
        except RuntimeError as error:
            print(f"{name}: {label} does not run here: {str(error).strip()[:200]}", flush=True)
            continue
        calls[label] = call
        expected = expected or tuple(
            t.clone() for t in (outputs if isinstance(outputs, tuple) else [outputs])
        )
        if only_first:
            break
    if not calls:
        raise RuntimeError("no peer runs here, so there is nothing to check against")
    return calls, expected


def count_launches(name: str, sizes: dict[str, int]) -> int | None:
    major, minor = torch.cuda.get_device_capability()
    arguments = [WORKLOADS / f"{name}.tx", "--emit", "plan", "--arch", f"sm_{major}{minor}"]
    arguments += [f"-D{size}={value}" for size, value in sizes.items()]
    try:
        return int(suite.tcc(*arguments)["launches"])
    except (OSError, RuntimeError):
        return None


@functools.cache
def machine() -> Record:
    torch.backends.cudnn.benchmark = True
    rate = peers.copy_bandwidth() / 1e3
    return {"gpu": torch.cuda.get_device_name(), "torch": str(torch.__version__), "copy_GBps": rate}


def race(entrants: dict[str, Entrant], rivals: Record) -> dict[str, float]:
    calls = rivals | {level: entrant.launch for level, entrant in entrants.items()}
    slow = max(entrant.run() for entrant in entrants.values()) > SLOW_SECONDS
    times: dict[str, float] = peers.race(calls, repeats=1, rounds=3) if slow else peers.race(calls)
    for entrant in entrants.values():
        entrant.program.wait()
    return times


def race_briefly(entrant: Entrant, rivals: Record) -> dict[str, float]:
    """A sample lasts about a millisecond, or else one call."""
    repeats = max(1, min(10, int(1e-3 / entrant.run())))
    times: dict[str, float] = peers.race(rivals | {"ours": entrant.launch}, repeats, rounds=7)
    entrant.program.wait()
    return times


def describe_kernels(path: Path, inputs: Tensors, tune: str) -> list[str]:
    """The command gets the same inputs, because a product of zeros is faster than any other."""
    from safetensors.torch import save_file

    with tempfile.TemporaryDirectory() as folder:
        file = Path(folder) / "inputs.safetensors"
        save_file(inputs, file)
        return suite.describe_kernels(path, "-i", file, "--tune", tune)


def judge_entrants(
    name: str, inputs: Tensors, entrants: dict[str, Entrant], expected: tuple[torch.Tensor, ...]
) -> tuple[dict[str, list[str]], dict[str, float]]:
    """What is wrong with each, and the errors against f64 if the workload is held to those."""
    wrong = {
        level: complaints(name, inputs, entrant.results, expected) for level, entrant in entrants.items()
    }
    errors = {}
    if name in HELD_TO_PEERS_ERROR:
        firsts = {level: next(iter(entrant.results.values())) for level, entrant in entrants.items()}
        errors = errors_against_f64(name, inputs, firsts | {"peer": expected[0]})
        for level in (level for level in entrants if errors[level] > errors["peer"]):
            wrong[level].append(f"its error of {errors[level]:.2g} is above the peer's {errors['peer']:.2g}")
    return wrong, errors


def contest(
    name: str, overrides: dict[str, int], programs: dict[str, tx.Program], with_peers: bool
) -> Record:
    torch.manual_seed(0)
    sizes, inputs = peers.load(name, DEVICE, **overrides)
    # Ours come first, and copy the states before a peer changes them.
    entrants = {level: Entrant(program, inputs) for level, program in programs.items()}
    for entrant in entrants.values():
        entrant.run()
    rivals, expected = start_peers(name, inputs, only_first=not with_peers)
    wrong, errors = judge_entrants(name, inputs, entrants, expected)
    moved = sum(tensor.nbytes for tensor in (*inputs.values(), *expected))
    del expected

    times = race(entrants, rivals if with_peers else {})
    peer_times = {label: us for label, us in times.items() if label not in entrants}
    best = min(peer_times, key=lambda label: peer_times[label], default=None)
    ours = {
        level: {
            "us": times[level],
            "speedup": peer_times[best] / times[level] if best else None,
            "copy_share": moved / (machine()["copy_GBps"] * 1e3) / times[level],
            "prepare_s": entrant.prepare_seconds,
            "wrong": wrong[level],
        }
        for level, entrant in entrants.items()
    }
    return {
        "sizes": sizes,
        "bytes": moved,
        "launches": count_launches(name, overrides),
        "peers_us": peer_times,
        "best_peer": best,
        "errors_against_f64": errors,
        "ours": ours,
    }


def measure(name: str, overrides: dict[str, int], levels: list[Any], with_peers: bool) -> Record:
    """An exception from here means that this process may be unfit for more."""
    machine()
    torch.cuda.empty_cache()  # leaves room for our scratch memory
    with contextlib.ExitStack() as stack:
        try:
            # With no cache, one level cannot borrow what another has found.
            programs = {
                level: stack.enter_context(
                    tx.compile_file(WORKLOADS / f"{name}.tx", device=DEVICE, tune=level, cache_directory="")
                )
                for level in levels
            }
            return contest(name, overrides, programs, with_peers)
        except tx.Error as error:
            torch.cuda.synchronize()  # raises, if the fault has spoilt the context
            return {"error": str(error)}
