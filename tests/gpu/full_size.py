"""Compares the examples' logits in bf16 with PyTorch's, on full-size checkpoints of random weights.

The truth is PyTorch in f32. After the prompt and after each decoded step, our error may be at most twice the
worst of PyTorch's own in bf16. It needs a GPU but no network. The status is 1 if a check fails.
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path

try:
    import torch
    import torchvision  # noqa: F401 - or `models` would end with an error, and not skip
    import transformers
except ModuleNotFoundError as error:
    print(f"SKIPPED: the models at full size, which need `pip install {error.name}`")
    sys.exit(0)

import models

ALLOWANCE = 2


def save_gpt2(folder, device, tiny):
    """Without its head, the model names its tensors as the published checkpoint does."""
    small = {"n_layer": 2, "n_head": 2, "n_embd": 2 * models.HEAD_WIDTH} if tiny else {}
    configuration = transformers.GPT2Config(**small)
    with torch.device(device):
        models.roughen(transformers.GPT2Model(configuration)).save_pretrained(folder)
    return models.Checkpoint(models.EXAMPLES / "gpt2.tx", folder, {"L": configuration.n_layer})


def fetch_logits(program):
    program.run()
    return torch.from_numpy(program.fetch("logits").astype("float32"))


def our_logits(program, tokens, prompt_length):
    """Both sides follow the same tokens, so that a near tie cannot part them."""
    rows, position = [], 0
    for end in range(prompt_length, len(tokens) + 1):
        program.bind("tokens", tokens[position:end])
        program.bind("pos", position)
        rows.append(fetch_logits(program))
        position = end
    return torch.stack(rows)


def their_logits(checkpoint, tokens, dtype, int4, options):
    model = models.load_language_model(checkpoint, options.peer_device, dtype)
    if int4:
        models.quantise(model)
    given = torch.tensor([tokens], device=options.peer_device)
    return model(given, logits_to_keep=options.steps + 1).logits[0].cpu()


def check_language_model(save, folder, options, int4=False):
    checkpoint = save(folder, options.peer_device, options.tiny)
    vocabulary = transformers.AutoConfig.from_pretrained(folder).vocab_size
    tokens = torch.randint(vocabulary, (options.prompt + options.steps,)).tolist()
    truth, theirs = (
        their_logits(checkpoint, tokens, dtype, int4, options) for dtype in (torch.float32, torch.bfloat16)
    )
    with checkpoint.compile(options.device, options.tune, **({"INT4": 1} if int4 else {})) as program:
        ours = our_logits(program, tokens, options.prompt)
    their_error = models.relative_error(theirs, truth)
    yield f"a prompt of {options.prompt}", models.relative_error(ours[0], truth[0]), their_error
    yield f"{options.steps} decoded steps", models.relative_error(ours[1:], truth[1:]), their_error


def check_resnet(folder, options):
    checkpoint = models.save_resnet(folder)
    side = 32 if options.tiny else 224
    with checkpoint.compile(options.device, options.tune) as program:
        for batch in (1, 2 if options.tiny else 64):
            images = torch.randn(batch, side, side, 3, dtype=torch.bfloat16)
            given = images.to(options.peer_device).permute(0, 3, 1, 2)
            truth, theirs = (
                models.load_resnet(checkpoint, options.peer_device, dtype)(given.to(dtype)).cpu()
                for dtype in (torch.float32, torch.bfloat16)
            )
            program.bind("images", images)
            errors = (models.relative_error(logits, truth) for logits in (fetch_logits(program), theirs))
            yield f"a batch of {batch}", *errors


CHECKS = {
    "gpt2": functools.partial(check_language_model, save_gpt2),
    "llama": functools.partial(check_language_model, models.save_llama),
    "int4": functools.partial(check_language_model, models.save_llama, int4=True),
    "resnet18": check_resnet,
}


def parse_options():
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help=f"default: {' '.join(CHECKS)}")
    add("--device", default="cuda", help="where ours runs; default: %(default)s")
    add("--tune", choices=("off", "quick", "full"), default="quick", help="default: %(default)s")
    add("--prompt", type=int, default=300, metavar="LENGTH", help="default: %(default)s")
    add("--steps", type=int, default=64, help="default: %(default)s")
    add("--tiny", action="store_true", help="small models, which suit `--device cpu`")
    options = parser.parse_args()
    if not set(options.names) <= set(CHECKS):
        parser.error(f"the models are {', '.join(CHECKS)}")
    if min(options.prompt, options.steps) < 1:
        parser.error("the prompt and the steps must each be at least 1")
    options.peer_device = "cuda" if torch.cuda.is_available() else "cpu"
    return options


def main():
    options = parse_options()
    if options.device != "cpu" and options.peer_device == "cpu":
        print("SKIPPED: the models at full size, since PyTorch finds no GPU")
        return 0
    torch.set_grad_enabled(False)
    torch.backends.cudnn.allow_tf32 = False
    transformers.logging.disable_progress_bar()
    verdicts = []
    for name in options.names or CHECKS:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            for case, ours, theirs in CHECKS[name](Path(folder), options):
                verdicts.append("passed" if ours <= ALLOWANCE * theirs < 1 else "FAILED")
                print(f"{verdicts[-1]} {name}, {case}: error {ours:.2g}, PyTorch's {theirs:.2g}", flush=True)
    print(f"{verdicts.count('passed')} passed, {verdicts.count('FAILED')} failed")
    return int("FAILED" in verdicts)


if __name__ == "__main__":
    sys.exit(main())
