"""Parses the command line, opens the store, and turns errors into messages and exit codes."""

import argparse
import asyncio
import io
import os
import sys
from collections.abc import Sequence
from importlib.metadata import version

from .._api.memory import TieredMemory
from .._api.signals import exit_on_sigterm
from .._text.showing import one_line
from ..errors import TieredMemError
from . import changing, inspecting
from .terminal import KEY_VARIABLE, Failure, Terminal, keys_from_environment


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="tieredmem",
        description="Inspect and maintain a store, also while a bot is using it.",
        epilog=f"Encryption keys come from {KEY_VARIABLE}: 64 hex digits each, with commas between, the newest first.",
    )
    top.add_argument("--version", action="version", version=version("tieredmem"))
    top.add_argument("--json", action="store_true", help="print JSON, a line for each result")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: object, below: bool = False) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        each.add_argument("store", metavar="STORE")
        if below:
            each.add_argument("segments", nargs="*", metavar="SEGMENT", help="a namespace, such as: user 42")
        each.add_argument("--json", action="store_true", default=argparse.SUPPRESS, help="print JSON")
        each.set_defaults(run=run)
        return each

    command("stats", inspecting.stats, below=True)
    command("ls", inspecting.ls, below=True).add_argument("--prefix", default="", help="only names that start so")
    get = command("get", inspecting.get, below=True)
    get.add_argument("key", metavar="KEY")
    get.add_argument("--log", action="store_true", help="KEY names a log: print its values")
    export = command("export", inspecting.export, below=True)
    export.add_argument("-o", "--output", metavar="FILE", default="-", help="default: standard output")
    export.add_argument("--skip-damaged", action="store_true", help="leave out what cannot be read")
    import_ = command("import", changing.import_, below=True)
    import_.add_argument("-i", "--input", metavar="FILE", default="-", help="default: standard input")
    import_.add_argument("--create", action="store_true", help="make the store if there is none")
    backup = command("backup", inspecting.backup)
    backup.add_argument("output", metavar="FILE")
    for each in (export, backup):
        each.add_argument("--force", action="store_true", help="replace FILE if it exists")
    command("check", inspecting.check)
    erase = command("erase", changing.erase, below=True)
    erase.add_argument("--all", action="store_true", help="the whole store")
    erase.add_argument("-y", "--yes", action="store_true", help="do not ask")
    command("compact", changing.compact)
    command("rekey", changing.rekey)
    return top


def main(argv: Sequence[str] | None = None) -> int:
    args = parser().parse_args(argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    exit_on_sigterm()  # so that a half-written file is removed
    try:
        memory = _memory(args)
        if args.command == "erase":
            changing.confirm_erasure(args)
        asyncio.run(_run(memory, args))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        return 141
    except (Failure, TieredMemError, OSError, ValueError, ModuleNotFoundError) as error:
        print(f"tieredmem: {one_line(str(error))}", file=sys.stderr)
        return error.status if isinstance(error, Failure) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _memory(args: argparse.Namespace) -> TieredMemory:
    memory = TieredMemory(args.store, l1_bytes=0, l2_bytes=0, encryption_key=keys_from_environment(), registry=None)
    engine, file = memory._engine, memory._engine.store.file
    engine.sweeps = False  # looking must change nothing, least of all in a damaged store
    if not (getattr(args, "create", False) or (file and os.path.isfile(file) and os.path.getsize(file))):
        raise Failure(f"there is no store at {args.store}" + "; pass --create to make one" * (args.command == "import"))
    if args.command == "rekey" and engine.cipher is not None:
        engine.cipher.accept_plain()
    return memory


async def _run(memory: TieredMemory, args: argparse.Namespace) -> None:
    async with memory:
        await args.run(memory, args, Terminal(args.json))
