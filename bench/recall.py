"""Measure recall@10 on labelled data, through the public API, with and without an embedder."""

import asyncio
from argparse import ArgumentParser, Namespace
from statistics import mean
from typing import Any

from rich.console import Console

from tieredmem import TieredMemory

from . import arguments, display, pools
from .case import Table

_K = 10


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--data", type=arguments.folder, required=True, metavar="DIR", help="a folder of pools")
    add("--model", default="Xenova/all-MiniLM-L6-v2", help="an ONNX model on the Hugging Face Hub, a folder, or none")
    add("--file", default="onnx/model_quantized.onnx", help="the model's ONNX file")
    add("--pooling", choices=("mean", "cls"), default="mean", help="how the model's tokens make one vector")
    add("--query-prefix", default="", metavar="TEXT", help="put before each question")
    add("--document-prefix", default="", metavar="TEXT", help="put before each document")


def run(args: Namespace) -> int:
    from tieredmem.models import OnnxEmbedder

    sets = pools.read_folder(args.data)
    embedders: dict[str, Any] = {"keywords": None}
    if args.model != "none":
        embedders["with embedder"] = OnnxEmbedder(
            args.model,
            file=args.file,
            pooling=args.pooling,
            query_prefix=args.query_prefix,
            document_prefix=args.document_prefix,
        )
    rows = {
        f"{name}, {order}": {
            column: asyncio.run(_recall_at_k(found, embedder, sequence)) for column, embedder in embedders.items()
        }
        for name, found in sets.items()
        for order, sequence in (("as a dialogue", True), ("as separate facts", False))
    }
    display.show_table(Console(highlight=False, markup=False), Table(f"recall@{_K}; embedder: {args.model}", rows))
    return 0


async def _recall_at_k(found: list[pools.Pool], embedder: Any, sequence: bool) -> float:
    """The questions are asked in order, so what earlier ones returned counts as used in later ones."""
    from tieredmem.recall import LongTermMemory

    if embedder is not None:
        await embedder.load()  # a failure to do so later would only be logged
    shares = []
    async with TieredMemory(":memory:", registry=None) as memory:
        for number, pool in enumerate(found):
            facts = LongTermMemory(memory.namespace(number), embedder=embedder)
            ids = await facts.remember_many(pool.documents, sequence=sequence)
            for question, relevant in pool.questions:
                hits = {hit.id for hit in await facts.recall(question, _K)}
                shares.append(mean(ids[document] in hits for document in relevant))
    return mean(shares)
