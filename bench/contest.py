"""What a worker of run.py does with one case: it prepares and checks it, and later times it alone."""

import argparse
import contextlib
import warnings
from pathlib import Path

import torch
import torch._inductor.config
from safetensors.torch import save_file

import measure
import suite
import tx
import verdict
from cases import CASES
from cases.case import COMPILED_PEERS, Call, Case, Tensors
from suite import Record

warnings.filterwarnings("ignore", category=tx.Note, message="(?!.*is not tuned)")
torch.backends.cudnn.allow_tf32 = False
torch.backends.cudnn.benchmark = True
# What fills the caches shares the GPU, so the configurations that it finds fastest must not be kept.
torch._inductor.config.autotune_local_cache = False


def peer_labels(case: Case, options: argparse.Namespace) -> list[str]:
    left_out = case.labels() if options.no_peers else COMPILED_PEERS if options.no_compile else ()
    return [label for label in case.labels() if label not in left_out]


class Contest:
    """The folder gets the program and an empty cache, which the command then finds our schedules in."""

    def __init__(self, name: str, options: argparse.Namespace, folder: Path) -> None:
        self.case, self.options, self.folder = CASES[name], options, folder
        self.device, self.sizes = (
            ("cpu", self.case.tiny) if options.tiny else (measure.DEVICE, self.case.sizes)
        )
        self.programs = contextlib.ExitStack()
        self.entrants: dict[str, measure.Entrant] = {}
        self.inputs: Tensors = {}
        folder.mkdir(exist_ok=True)
        (folder / "program.tx").write_text(self.case.text())

    def compile(self, level: suite.Level) -> tx.Program:
        """With a cache for each level, one cannot borrow what another has found."""
        cache = str(self.folder / level)
        program = tx.compile_file(
            self.folder / "program.tx",
            device=self.device,
            tune=level,
            tf32=self.case.tf32,
            cache_directory=cache,
        )
        self.programs.enter_context(program).define(**self.sizes)
        self.inputs = self.inputs or self.case.inputs(program, self.device)
        return program

    def expected(self, entrant: measure.Entrant) -> Tensors:
        roles = {name: info.role for name, info in entrant.program.inputs.items()}
        copies = {name: x if roles[name] == "weights" else x.clone() for name, x in self.inputs.items()}
        outputs = self.case.peer("reference" if self.options.tiny else self.case.checked_by, copies)()
        names = [name for name in entrant.results if name not in copies]
        found = copies | dict(zip(names, outputs if isinstance(outputs, tuple) else [outputs], strict=False))
        return {name: found[name] for name in entrant.results}

    def plan(self) -> Record:
        if self.options.tiny:
            return {"launches": 0, "scratch_bytes": 0}
        arch = "sm_{}{}".format(*torch.cuda.get_device_capability())
        return suite.plan_of(self.folder / "program.tx", self.sizes, arch, *self.case.flags())

    def save_inputs(self, program: tx.Program) -> None:
        """For the command, which makes up the rest alike. The scale of a weight does not change a time."""
        own = {
            name: x
            for name, x in self.inputs.items()
            if not x.is_floating_point()
            or (name in self.case.recipes and program.inputs[name].role != "weights")
        }
        if own:
            save_file(own, self.folder / "inputs.safetensors")

    def check(self) -> Record:
        for level in self.options.tune:
            self.entrants[level] = measure.Entrant(self.compile(level), self.inputs)
        ours = self.entrants[self.options.tune[0]]
        results = [entrant.first_results() for entrant in self.entrants.values()]
        theirs = self.expected(ours)
        verdicts = [verdict.judge(self.case, self.inputs, each, theirs) for each in results]
        if self.options.kernels:
            self.save_inputs(ours.program)
        facts = {
            "wrong": [complaint for each in verdicts for complaint in each["wrong"]],
            "sizes": self.sizes,
            "flags": self.case.flags(),
            "prepare_s": ours.prepare_seconds,
            "input_bytes": sum(x.nbytes for x in self.inputs.values()),
            "bytes": sum(x.nbytes for x in (*self.inputs.values(), *ours.results.values())),
        }
        return verdicts[0] | facts | self.plan()

    def start_peers(self) -> dict[str, Call]:
        calls = {}
        for label in peer_labels(self.case, self.options):
            try:
                call = self.case.peer(label, self.inputs)
                call()
                calls[label] = call
            except Exception as error:
                print(f"{self.case.name}: {label} does not run here: {str(error).strip()[:300]}", flush=True)
        return calls

    def time(self) -> Record:
        peers = self.start_peers()
        calls = peers | {level: entrant.launch for level, entrant in self.entrants.items()}
        times = suite.time_once(calls) if self.options.tiny else measure.race(calls)
        for entrant in self.entrants.values():
            entrant.program.wait()
        peaks = {
            label: 0 if self.options.tiny else measure.peak_allocation(call) for label, call in peers.items()
        }
        return {
            "us": times[self.options.tune[0]],
            "levels_us": {level: times[level] for level in self.entrants},
            "peers_us": {label: times[label] for label in peers},
            "peers_scratch_bytes": peaks,
            "peers_left_out": [label for label in self.case.labels() if label not in peers],
        }


# ---- The calls of a worker. After an exception, its process may be unfit for more.

under_way: list[Contest] = []


def warm_up(tiny: bool) -> None:
    """A first use of CUDA and of cuBLAS is slow, and is no case's fault."""
    x = torch.ones(8, 8, device="cpu" if tiny else measure.DEVICE)
    float((x @ x).sum())


def compile_peer(name: str, label: str, tiny: bool) -> None:
    case = CASES[name]
    with tx.compile(case.text(), device="cpu") as program:
        program.define(**case.tiny if tiny else case.sizes)
        call = case.peer(label, case.inputs(program, "cpu" if tiny else measure.DEVICE))
    torch.compiler.reset()
    call()
    call()  # an optimiser is compiled again once it has its moments


def end() -> None:
    while under_way:
        under_way.pop().programs.close()
    torch.cuda.empty_cache()  # leaves room for the others, and for our scratch memory


def begin(name: str, options: argparse.Namespace, folder: Path) -> Record:
    torch.compiler.reset()
    under_way.append(Contest(name, options, folder))
    try:
        row = under_way[0].check()
    except tx.Error as error:
        if not options.tiny:
            torch.cuda.synchronize()  # raises, if the fault has spoilt the context
        end()
        return {"error": str(error)}
    torch.cuda.empty_cache()
    return row


def finish() -> Record:
    row = under_way[0].time()
    end()
    return row


def machine() -> Record:
    facts = measure.machine()
    torch.cuda.empty_cache()
    return facts
