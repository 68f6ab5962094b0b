#!/usr/bin/env python3
"""Chats with HuggingFaceTB/SmolLM2-135M-Instruct through llama.tx. Each line of input is a turn."""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

import tx

try:
    from tokenizers import Tokenizer
    from tokenizers.decoders import DecodeStream
except ImportError:
    sys.exit("This needs the tokenizers package: pip install tokenizers")

CAPACITY = 2048  # tokens in the cache
END = "<|im_end|>"
SYSTEM = "<|im_start|>system\nYou are a helpful assistant."
# A turn closes the one before it, since a reply's last token is never put into the cache.
TURN = END + "\n<|im_start|>user\n{}" + END + "\n<|im_start|>assistant\n"


class Conversation:
    def __init__(self, program: tx.Program, tokenizer: Tokenizer) -> None:
        self.program, self.tokenizer, self.position = program, tokenizer, 0

    def follow(self, tokens: list[int]) -> int:
        """Adds tokens to the cache, and gives the next one."""
        if self.position + len(tokens) > CAPACITY:
            sys.exit(f"\nThe conversation does not fit in {CAPACITY} tokens.")
        self.program.bind("tokens", tokens)
        self.program.bind("pos", self.position)
        self.program.run()
        self.position += len(tokens)
        return int(self.program.fetch("token"))

    def reply(self, message: str) -> Iterator[str]:
        text = ("" if self.position else SYSTEM) + TURN.format(message)
        token = self.follow(self.tokenizer.encode(text).ids)
        stream = DecodeStream()  # holds back a character that is split over several tokens
        while token != self.tokenizer.token_to_id(END):
            yield stream.step(self.tokenizer, token) or ""
            token = self.follow([token])


def chat(conversation: Conversation) -> None:
    while True:
        for piece in conversation.reply(input("> ")):
            print(piece, end="", flush=True)
        print()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds model.safetensors, config.json and tokenizer.json")
    parser.add_argument("--temperature", type=float, default=0.2, help="default: %(default)s")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--int4", action="store_true", help="quantise the weights")
    options = parser.parse_args()
    if not (options.folder / "tokenizer.json").is_file():
        parser.error(f"{options.folder} has no tokenizer.json")
    if not options.temperature >= 0:
        parser.error("the temperature must be 0 or more")
    try:
        program = tx.compile_file(Path(__file__).with_name("llama.tx"))
        program.define(S=CAPACITY, INT4=int(options.int4))
        program.bind_file(options.folder, "model")
        program.bind("temperature", options.temperature)
        program.bind("seed", options.seed)
        chat(Conversation(program, Tokenizer.from_file(str(options.folder / "tokenizer.json"))))
    except tx.Error as error:
        sys.exit(str(error))
    except (EOFError, KeyboardInterrupt):
        print()


if __name__ == "__main__":
    main()
