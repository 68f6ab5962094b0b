#!/usr/bin/env python3
"""Turns UTF-8 texts into the file of token ids that train.c reads. Each text ends with <|endoftext|>."""

import argparse
import array
import sys
from collections.abc import Iterator
from pathlib import Path

import numpy as np

try:
    from tokenizers import Tokenizer
except ImportError:
    sys.exit("This needs the tokenizers package: pip install tokenizers")

PIECE = 1 << 20  # characters; the tokenizer takes a hundred times the memory of its text


def pieces(path: Path) -> Iterator[str]:
    """They are cut before the space between two words, where GPT-2's tokenizer cuts too."""
    with path.open(encoding="utf-8-sig", newline="") as file:
        rest = ""
        while more := file.read(PIECE):
            text = rest + more
            cuts = (at for at in range(len(text) - 1, 0, -1) if text[at] == " " and text[at - 1].isalnum())
            cut = next(cuts, len(text))
            yield text[:cut]
            rest = text[cut:]
        yield rest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tokenizer", type=Path, help="a tokenizer.json")
    parser.add_argument("texts", type=Path, nargs="+", metavar="text")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE.npy")
    options = parser.parse_args()
    if options.output.suffix != ".npy":
        parser.error("the output's name must end in .npy")
    try:
        tokenizer = Tokenizer.from_file(str(options.tokenizer))
    except Exception as error:  # it raises nothing narrower
        sys.exit(f"{options.tokenizer} cannot be read as a tokenizer: {error}")
    if tokenizer.get_vocab_size() > 1 << 16:
        sys.exit(f"The ids of {options.tokenizer} do not fit in 16 bits.")
    end, tokens = tokenizer.token_to_id("<|endoftext|>"), array.array("H")
    try:
        for path in options.texts:
            for piece in pieces(path):
                tokens.extend(tokenizer.encode(piece, add_special_tokens=False).ids)
            tokens.extend([] if end is None else [end])
        np.save(options.output, np.frombuffer(tokens, np.uint16))
    except UnicodeDecodeError:
        sys.exit(f"{path} is not UTF-8.")
    except OSError as error:
        sys.exit(str(error))
    print(f"{options.output}: {len(tokens):,} tokens")


if __name__ == "__main__":
    main()
