"""Runs our programs on PyTorch's tensors, and races them against other calls."""

import functools
import math
import statistics
import time
from collections.abc import Callable

import torch

import tx
from cases.case import DTYPES, Call, Tensors
from suite import Record

DEVICE = "cuda"
ROUNDS, REPEATS = 15, 5
LONGEST_SAMPLE_US = 5000  # a sample has fewer repeats rather than last longer
SLOW_US = 30000  # such a call is timed only once, or its race would take minutes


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
        tensor = torch.full(info.shape, math.nan if dtype.is_floating_point else -1, device=self.device).to(
            dtype
        )
        self.program.bind_output(info.name, tensor)
        return tensor

    def stream(self) -> int | None:
        return int(torch.cuda.current_stream().cuda_stream) if self.device.type == DEVICE else None

    def launch(self) -> None:
        self.program.launch(self.stream())

    def first_results(self) -> Tensors:
        self.program.run(self.stream())
        if self.device.type == DEVICE:
            return self.results
        # A state in host memory is not updated in place.
        states = [name for name in self.results if name in self.program.inputs]
        fetched = {name: torch.tensor(self.program.fetch(name).astype("f4")) for name in states}
        return self.results | {name: state.to(self.results[name].dtype) for name, state in fetched.items()}


def microseconds(call: Call) -> float:
    start, end = torch.cuda.Event(True), torch.cuda.Event(True)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end) * 1e3)


def waits_for_the_gpu(call: Call) -> bool:
    torch.cuda.set_sync_debug_mode("error")
    try:
        call()
    except RuntimeError:
        return True
    finally:
        torch.cuda.set_sync_debug_mode("default")
    return False


def sampler(call: Call) -> Callable[[], float]:
    """Gives the microseconds of one call, which is replayed as a CUDA graph if it can be captured."""

    def sample() -> float:
        time.sleep(0.012)  # or each would inherit the power state of the one before
        graph.replay()  # keeps the GPU busy while the timed replay is queued
        return microseconds(graph.replay) / repeats

    call()
    first = microseconds(call)
    if first > SLOW_US:
        return lambda: first
    if waits_for_the_gpu(call):
        return lambda: microseconds(call)
    repeats, graph = max(1, min(REPEATS, int(LONGEST_SAMPLE_US / first))), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        for _ in range(repeats):
            call()
    return sample


def race(calls: dict[str, Call]) -> dict[str, float]:
    """Median microseconds of each call. They take turns, so that a drifting clock treats all alike."""
    samplers = {label: sampler(call) for label, call in calls.items()}
    rounds = [{label: sample() for label, sample in samplers.items()} for _ in range(ROUNDS)]
    return {label: statistics.median(times[label] for times in rounds) for label in calls}


def peak_allocation(call: Call) -> int:
    """Beyond what is allocated between calls, and so without cuBLAS's workspaces."""
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    call()
    return int(torch.cuda.max_memory_allocated() - before)


@functools.cache
def machine() -> Record:
    """The copy rate is that of a kernel, since a captured memcpy is a fifth slower."""
    torch.backends.cudnn.benchmark = True
    a = torch.randn(1 << 28, device=DEVICE)
    b = torch.empty_like(a)
    rate = 2 * a.nbytes / race({"copy": lambda: torch.neg(a, out=b)})["copy"] / 1e3
    return {"gpu": torch.cuda.get_device_name(), "torch": str(torch.__version__), "copy_GBps": rate}
