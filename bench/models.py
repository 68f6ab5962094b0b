#!/usr/bin/env python3
"""Times the example models beside PyTorch, in bf16, on checkpoints saved from a random initialisation.

decode   a token of a Llama-3.2-1B-shaped model from generate.c, beside transformers' compiled static cache
int4     the same with int4 weights, beside ours in bf16
prefill  2,048 tokens of that model, beside torch.compile, both as CUDA graphs
resnet   ResNet-18 at batch 64, likewise
start    from source to loaded kernels for that Llama's first token: cold and untuned, then warm
memory   what it holds on the GPU once it is ready for a prompt and for steps, over its weights and cache

Each result is checked against PyTorch's. The share of the copy rate counts the weights as read once a token.
The status is 1 if a case fails.
"""

import argparse
import functools
import math
import re
import statistics
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import suite
from suite import Record

try:
    import torch
    import torchvision
    import transformers
    from safetensors.torch import load_file, save_file
except ImportError as error:
    sys.exit(f"{error}. The benchmark needs a GPU, and: pip install torch torchvision transformers")

import measure
import tx

EXAMPLES = suite.TOP / "examples"
HEAD_WIDTH = 64
INT4_GROUP = 32
ROUNDS = 3

# Relative to the root mean square of the logits. Rounding to bf16 gives a few hundredths, a fault about 1.
LARGEST_ERROR = 0.1
LARGEST_SHORTFALL = 0.25  # of a greedy token's logit from the best


# ---- Checkpoints


@dataclass(frozen=True)
class Checkpoint:
    example: Path
    folder: Path
    sizes: dict[str, int]

    def definitions(self, **sizes: int) -> list[str]:
        return [f"-D{name}={value}" for name, value in (self.sizes | sizes).items()]

    def compile(self, device: str, tune: Any, **sizes: int) -> tx.Program:
        program = tx.compile_file(self.example, device=device, tune=tune)
        program.define(**self.sizes | sizes)
        program.bind_file(self.folder, "model")
        return program


def roughen(model: Any) -> Any:
    """Gains and variances start as 1, and biases and means as 0, which would hide a fault in their use."""
    for tensor in model.state_dict().values():
        if tensor.ndim == 1:
            tensor.add_(torch.empty_like(tensor).uniform_(-0.2, 0.2))
    return model.to(torch.bfloat16)


def save_llama(folder: Path, device: str, tiny: bool, large: bool = False) -> Checkpoint:
    """It has the shape of Llama-3.2-1B, or if it is large that of Llama-3-8B."""
    layers, heads, vocabulary = (2, 4, 500) if tiny else (32 if large else 16, 32, 128256)
    width = heads * HEAD_WIDTH * (2 if large else 1)
    theta, stretch = 500000, 32
    configuration = transformers.LlamaConfig(
        vocab_size=vocabulary,
        hidden_size=width,
        intermediate_size=width * 7 // 2 if large else width * 4,
        num_hidden_layers=layers,
        num_attention_heads=heads,
        num_key_value_heads=heads // 4,
        max_position_embeddings=131072,
        rms_norm_eps=1e-5,
        tie_word_embeddings=not large,
        eos_token_id=None,  # or the peer could stop early
        rope_parameters={
            "rope_type": "llama3",
            "rope_theta": float(theta),
            "factor": float(stretch),
            "low_freq_factor": 1.0,
            "high_freq_factor": 4.0,
            "original_max_position_embeddings": 8192,
        },
    )
    with torch.device(device):
        roughen(transformers.LlamaForCausalLM(configuration)).save_pretrained(folder)
    return Checkpoint(EXAMPLES / "llama.tx", folder, {"L": layers, "THETA": theta, "STRETCH": stretch})


def save_resnet(folder: Path) -> Checkpoint:
    """torchvision names the tensors as timm does."""
    folder.mkdir(exist_ok=True)
    save_file(roughen(torchvision.models.resnet18()).state_dict(), folder / "model.safetensors")
    return Checkpoint(EXAMPLES / "resnet18.tx", folder, {})


def load_resnet(checkpoint: Checkpoint, device: str, dtype: torch.dtype) -> Any:
    model = torchvision.models.resnet18().eval()
    model.load_state_dict(load_file(checkpoint.folder / "model.safetensors"))
    return model.to(device, dtype, memory_format=torch.channels_last)


def load_language_model(checkpoint: Checkpoint, device: str, dtype: torch.dtype) -> Any:
    return transformers.AutoModelForCausalLM.from_pretrained(checkpoint.folder, dtype=dtype).to(device)


def quantise(model: Any) -> None:
    """Leaves in each matrix what examples/int4.tx unpacks. The embedding parts from the head, and stays."""
    for linear in (module for module in model.modules() if isinstance(module, torch.nn.Linear)):
        groups = linear.weight.float().view(-1, INT4_GROUP)
        high, low = groups.amax(1, keepdim=True), groups.amin(1, keepdim=True)
        scale = torch.where(high > -low, high, low) / -8
        unpacked = (groups / scale).round().clamp(-8, 7) * scale
        linear.weight = torch.nn.Parameter(unpacked.view_as(linear.weight).to(linear.weight.dtype))


def relative_error(values: torch.Tensor, truth: torch.Tensor) -> float:
    """The largest over the rows, each by its norm. NaN counts as infinite."""
    errors = (values.double() - truth.double()).norm(dim=-1) / truth.double().norm(dim=-1)
    return float(errors.nan_to_num(torch.inf, torch.inf).max())


def judge_tokens(model: Any, prompt: torch.Tensor, made: list[int]) -> list[str]:
    """What is wrong with greedy tokens. Either side of a near tie is right, so their logits are judged."""
    tokens = torch.tensor([prompt.tolist() + made], device=prompt.device)
    logits = model(tokens[:, :-1], logits_to_keep=len(made)).logits[0].float()
    chosen = logits.gather(1, tokens[0, len(prompt) :, None])[:, 0]
    shortfall = float((logits.amax(1) - chosen).max() / logits.square().mean().sqrt())
    return [] if shortfall <= LARGEST_SHORTFALL else [f"a token is {shortfall:.3g} below the best"]


# ---- The peers


def generate_by_transformers(model: Any, prompt: torch.Tensor) -> Callable[[int], None]:
    def generate(count: int) -> None:
        model.generate(prompt, max_new_tokens=count, do_sample=False, cache_implementation="static")

    return generate


def generate_by_loop(model: Any, prompt: torch.Tensor, capacity: int) -> Callable[[int], None]:
    """Has none of the work that `generate` does between steps, but reads each token, as generate.c does."""
    cache = transformers.StaticCache(config=model.config, max_cache_len=capacity)

    def follow(tokens: torch.Tensor) -> torch.Tensor:
        return model(tokens, past_key_values=cache, use_cache=True, logits_to_keep=1).logits.argmax(-1)

    step = torch.compile(follow, mode="reduce-overhead", fullgraph=True)

    def generate(count: int) -> None:
        cache.reset()
        token = follow(prompt)
        for _ in range(count - 1):
            token.item()
            token = step(token).clone()
        token.item()

    return generate


def step_microseconds(generate: Callable[[int], None], steps: int) -> float:
    """A run that ends after the prompt tells how much of a whole one is not decoding."""

    def seconds(count: int) -> float:
        began = time.perf_counter()
        generate(count)
        return time.perf_counter() - began

    times = [seconds(steps + 1) - seconds(1) for _ in range(1 + ROUNDS)]
    return statistics.median(times[1:]) * 1e6 / steps


def last_logits(model: Any, tokens: torch.Tensor) -> torch.Tensor:
    """The model's own `forward` builds a mask when it is compiled, which rules out flash attention."""
    x = model.model.embed_tokens(tokens[None])
    angles = model.model.rotary_emb(x, torch.arange(len(tokens), device=tokens.device)[None])
    for layer in model.model.layers:
        x = layer(x, position_embeddings=angles)
    return model.lm_head(model.model.norm(x[0, -1]))


# ---- The cases


class Bench:
    """A case gives our microseconds, those of its peers, and what was wrong."""

    def __init__(self, folder: Path, tune: str, tiny: bool) -> None:
        self.folder, self.tune, self.tiny = folder, tune, tiny
        self.device = "cpu" if tiny else "cuda"
        self.prompt_length, self.steps = (5, 4) if tiny else (256, 255)
        self.capacity = self.prompt_length + self.steps + 1

    @functools.cached_property
    def llama(self) -> Checkpoint:
        return save_llama(self.folder / "llama", self.device, self.tiny)

    def load_llama(self) -> Any:
        return load_language_model(self.llama, self.device, torch.bfloat16)

    def random_tokens(self, model: Any, count: int) -> torch.Tensor:
        return torch.randint(model.config.vocab_size, (count,), dtype=torch.int32, device=self.device)

    def tcc(self, sizes: dict[str, int], *arguments: str, tokens: int = 1, cache: str = "") -> Any:
        """The report on a run of so many tokens."""
        program = (self.llama.example, *self.llama.definitions(S=self.capacity, **sizes))
        inputs = ("-i", f"model={self.llama.folder}", "-i", f"tokens={[0] * tokens}")
        return suite.tcc(*program, *inputs, *arguments, TX_CACHE_DIR=cache)

    def launches_a_layer(self, int4: int) -> float:
        layers = self.llama.sizes["L"]
        one, whole = (self.tcc({"L": count, "INT4": int4}, "--emit", "plan") for count in (1, layers))
        return float(whole["launches"] - one["launches"]) / (layers - 1)

    def generate(self, prompt: torch.Tensor, int4: int) -> tuple[list[int], float]:
        """The tokens of generate.c, and the microseconds of a step."""
        command = [suite.BUILD / "examples/generate", self.llama.example, self.llama.folder, *prompt.tolist()]
        command += self.llama.definitions(S=self.capacity, INT4=int4)
        command += ["--count", self.steps + 1, "--device", self.device, "--tune", self.tune]
        runs = [suite.output_of(*command) for _ in range(ROUNDS)]
        rates = [float(re.findall(r"at (\S+) tokens/s", run.stderr)[0]) for run in runs]
        return [int(word) for word in runs[-1].stdout.split()], 1e6 / statistics.median(rates)

    def decode_and_check(self, model: Any, prompt: torch.Tensor, int4: int) -> Record:
        made, microseconds = self.generate(prompt, int4)
        return {
            "us": microseconds,
            "tokens_per_s": 1e6 / microseconds,
            "launches_a_layer": self.launches_a_layer(int4),
            "wrong": judge_tokens(model, prompt, made),
        }

    def decode(self) -> Record:
        model = self.load_llama()
        prompt = self.random_tokens(model, self.prompt_length)
        row: Record = self.decode_and_check(model, prompt, int4=0) | {"peers_us": {}}
        row["bytes"] = sum(tensor.nbytes for tensor in model.parameters())
        for label, generate in {
            "generate": generate_by_transformers(model, prompt[None].long()),
            "loop": generate_by_loop(model, prompt[None].long(), self.capacity),
        }.items():
            try:
                row["peers_us"][label] = step_microseconds(generate, self.steps)
            except RuntimeError as error:
                print(f"decode: {label} does not run here: {str(error).strip()[:200]}", flush=True)
        return row

    def int4(self) -> Record:
        model = self.load_llama()
        packed_bytes = sum(tensor.numel() for tensor in model.parameters()) * (1 / 2 + 2 / INT4_GROUP)
        quantise(model)
        prompt = self.random_tokens(model, self.prompt_length)
        in_bf16 = {"ours in bf16": self.generate(prompt, int4=0)[1]}
        return self.decode_and_check(model, prompt, int4=1) | {"bytes": packed_bytes, "peers_us": in_bf16}

    def race(self, program: tx.Program, peer: Callable[[], torch.Tensor]) -> Record:
        expected = peer().clone()
        logits = torch.full_like(expected, torch.nan)
        program.bind_output("logits", logits)
        stream = (lambda: None) if self.tiny else torch.cuda.current_stream
        program.run(stream())
        error = relative_error(logits, expected)
        calls = {"ours": lambda: program.launch(stream()), "compile": peer}
        times = suite.time_once(calls) if self.tiny else measure.race(calls)
        program.wait()
        wrong = [] if error <= LARGEST_ERROR else [f"the logits are off by {error:.3g}"]
        return {"us": times.pop("ours"), "peers_us": times, "error_norm": error, "wrong": wrong}

    def prefill(self) -> Record:
        """Only ours fills a cache."""
        model = self.load_llama()
        tokens = self.random_tokens(model, 16 if self.tiny else 2048)
        compiled = torch.compile(last_logits, dynamic=False, fullgraph=True)
        with self.llama.compile(self.device, self.tune, S=len(tokens)) as program:
            program.bind("tokens", tokens)
            return self.race(program, lambda: compiled(model, tokens))

    def resnet(self) -> Record:
        checkpoint = save_resnet(self.folder / "resnet")
        compiled = torch.compile(load_resnet(checkpoint, self.device, torch.bfloat16), dynamic=False)
        batch, side = (2, 32) if self.tiny else (64, 224)
        images = torch.randn(batch, side, side, 3, dtype=torch.bfloat16, device=self.device)
        with checkpoint.compile(self.device, self.tune) as program:
            program.bind("images", images)
            return self.race(program, lambda: compiled(images.permute(0, 3, 1, 2)))

    def start(self) -> Record:
        options = ("--device", self.device, "--tune", "off")
        cache = tempfile.mkdtemp(dir=self.folder)
        return {
            f"{run}{kind}_ms": self.tcc({}, *options, tokens=tokens, cache=cache)["compile_ms"]
            for run, tokens in (("", self.prompt_length), ("step_", 1))
            for kind in ("cold", "warm")
        }

    def memory(self) -> Record:
        """Other processes on the GPU would spoil it."""
        checkpoint = self.llama
        free = (lambda: 0) if self.tiny else (lambda: torch.cuda.mem_get_info()[0])
        before = free()
        with checkpoint.compile(self.device, self.tune, S=self.capacity) as program:
            for count in (self.prompt_length, 1):
                program.bind("tokens", [0] * count)
                program.run()
            held = before - free()
            cache = sum(2 * math.prod(program.inputs[name].shape or ()) for name in ("keys", "values"))
        needed = cache + sum(file.stat().st_size for file in checkpoint.folder.glob("*.safetensors"))
        return {"held_MB": held / 1e6, "excess": held / needed - 1}


CASES = {
    case.__name__: case
    for case in (Bench.decode, Bench.int4, Bench.prefill, Bench.resnet, Bench.start, Bench.memory)
}


# ---- The report


def measure_case(case: Callable[[], Record], machine: Record) -> Record:
    torch.manual_seed(0)
    torch.compiler.reset()
    try:
        row = case()
    except Exception as error:
        traceback.print_exception(error)
        return {"error": f"{type(error).__name__}: {error}"}
    if row.get("peers_us"):
        row["speedup"] = min(row["peers_us"].values()) / row["us"]
    if "bytes" in row and "copy_GBps" in machine:
        row["copy_share"] = row["bytes"] / (machine["copy_GBps"] * 1e3) / row["us"]
    return row


FIGURES = {
    "us": "{:.0f} us",
    "tokens_per_s": "{:.0f} tokens/s",
    "copy_share": "{:.1%} of the copy rate",
    "launches_a_layer": "{:.3g} launches a layer",
    "cold_ms": "cold {:.0f} ms",
    "warm_ms": "warm {:.0f} ms",
    "step_cold_ms": "then for a step cold {:.0f} ms",
    "step_warm_ms": "warm {:.0f} ms",
    "held_MB": "{:.0f} MB",
    "excess": "{:+.1%}",
    "error": "FAILED: {}",
}


def describe(row: Record) -> str:
    parts = [", ".join(form.format(row[key]) for key, form in FIGURES.items() if key in row)]
    parts += [f"{us / row['us']:.2f}x {label} ({us:.0f} us)" for label, us in row.get("peers_us", {}).items()]
    return "; ".join(parts + [f"WRONG: {complaint}" for complaint in row.get("wrong", [])])


def parse_options(description: str | None, cases: Collection[str], report: str) -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawTextHelpFormatter)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="default: all")
    suite.add_json_option(parser, report)
    suite.add_tune_option(parser)
    add("--tiny", action="store_true", help="rehearse on the CPU with small models; the times mean nothing")
    options = parser.parse_args()
    if not set(options.names) <= set(cases):
        parser.error(f"the cases are {', '.join(cases)}")
    if not options.tiny and not torch.cuda.is_available():
        sys.exit("The benchmark needs a GPU, and PyTorch with CUDA. --tiny rehearses it without.")
    return options


def run(
    options: argparse.Namespace,
    start: Callable[[Path, str, bool], Any],
    cases: Mapping[str, Callable[[Any], Record]],
) -> int:
    """Each case is given what `start` makes of a folder and the options."""
    torch.set_grad_enabled(False)
    transformers.logging.disable_progress_bar()
    machine = {} if options.tiny else measure.machine()
    rows: dict[str, Record] = {}
    with tempfile.TemporaryDirectory() as folder:
        bench = start(Path(folder), options.tune, options.tiny)
        for name in options.names or cases:
            rows[name] = measure_case(functools.partial(cases[name], bench), machine)
            print(f"{name:8} {describe(rows[name])}", flush=True)
            suite.save(options.json, machine | {"transformers": transformers.__version__, "cases": rows})
    return suite.conclude(machine, [suite.passed(row) for row in rows.values()], options.json)


if __name__ == "__main__":
    sys.exit(run(parse_options(__doc__, CASES, "models.json"), Bench, CASES))
