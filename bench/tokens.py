"""Compare the default token estimate with a real tokenizer."""

import asyncio
from argparse import ArgumentParser, Namespace
from pathlib import Path

from rich.console import Console

from tieredmem._text.tokens import estimate

from . import arguments, display, pools
from .case import Table

_LINES = 20


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("--data", type=arguments.folder, required=True, metavar="DIR", help="a folder of pools")
    parser.add_argument(
        "--tokenizer", default="HuggingFaceTB/SmolLM2-135M-Instruct", help="a model on the Hugging Face Hub"
    )


def run(args: Namespace) -> int:
    from tokenizers import Tokenizer

    samples = {
        name: [text for pool in found for text in pool.documents]
        for name, found in pools.read_folder(args.data).items()
    }
    sources = [file.read_text("utf-8").splitlines(True) for file in Path(asyncio.__file__).parent.glob("*.py")]
    samples["asyncio's source"] = [
        "".join(lines[start : start + _LINES]) for lines in sources for start in range(0, len(lines), _LINES)
    ]
    tokenizer = Tokenizer.from_pretrained(args.tokenizer).compile()
    rows = {}
    for name, texts in samples.items():
        real = [len(each.ids) for each in tokenizer.encode_batch(texts, add_special_tokens=False)]
        guessed = list(map(estimate, texts))
        under = sum(guess < count for guess, count in zip(guessed, real, strict=True))
        rows[name] = {
            "texts": len(texts),
            "estimate / real": sum(guessed) / sum(real),
            "underestimated, %": 100 * under / len(texts),
        }
    display.show_table(Console(highlight=False, markup=False), Table(f"Against {args.tokenizer}", rows))
    return 0
