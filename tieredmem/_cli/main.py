"""Parses the command line, opens the store, and turns errors into messages and exit codes."""

import argparse
import asyncio
import io
import os
import signal
import sys
from collections.abc import Sequence

from .. import _checks as checks
from .._api.handle import scope_of
from .._api.memory import TieredMemory
from .._text.showing import one_line
from .._version import __version__
from ..errors import TieredMemError
from . import changing, inspecting, serving
from .terminal import KEY_VARIABLE, Failure, Terminal, keys_from_environment

_STORE_VARIABLE = "TIEREDMEM_STORE"


def _literal(argument: str) -> str:
    return argument.removeprefix("\0")


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    top = argparse.ArgumentParser(
        prog="tieredmem",
        description="Inspect and maintain a store, also while a bot is using it.",
        epilog=f"Encryption keys come from {KEY_VARIABLE}: 64 hex digits each, with commas between, the newest first.",
    )
    top.add_argument("--version", action="version", version=__version__)
    top.add_argument("--json", action="store_true", help="print JSON, a line for each result")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, run: object, below: bool = False) -> argparse.ArgumentParser:
        each = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        each.add_argument(
            "store", type=_literal, metavar="STORE", help=f"a path or a URL; - takes it from {_STORE_VARIABLE}"
        )
        if below:
            each.add_argument(
                "segments", type=_literal, nargs="*", metavar="SEGMENT", help="a namespace, such as: user 42"
            )
        each.add_argument("--json", action="store_true", help="print JSON, a line for each result")
        each.set_defaults(run=run)
        return each

    command("stats", inspecting.stats, below=True)
    ls = command("ls", inspecting.ls, below=True)
    ls.add_argument("--prefix", default="", help="only names that start so")
    ls.add_argument("-l", "--long", action="store_true", help="also show size, expiry, importance and tags")
    get = command("get", inspecting.get, below=True)
    get.add_argument("key", type=_literal, metavar="KEY")
    get.add_argument("--log", action="store_true", help="KEY names a log: print its values")
    delete = command("delete", changing.delete, below=True)
    delete.add_argument("key", type=_literal, metavar="KEY")
    delete.add_argument("--log", action="store_true", help="KEY names a log: delete all its values")
    invalidate = command("invalidate", changing.invalidate, below=True)
    invalidate.add_argument("tag", type=_literal, metavar="TAG")
    invalidate.add_argument("-r", "--recursive", action="store_true", help="also in every namespace below")
    export = command("export", inspecting.export, below=True)
    export.add_argument("-o", "--output", metavar="FILE", default="-", help="default: standard output")
    export.add_argument("--skip-damaged", action="store_true", help="leave out what cannot be read")
    import_ = command("import", changing.import_, below=True)
    import_.add_argument("-i", "--input", metavar="FILE", default="-", help="default: standard input")
    import_.add_argument("--create", action="store_true", help="make the store if there is none")
    backup = command("backup", inspecting.backup)
    backup.add_argument("output", type=_literal, metavar="FILE")
    for each in (export, backup):
        each.add_argument("--force", action="store_true", help="replace FILE if it exists")
    restore = command("restore", changing.restore)
    restore.add_argument("backup", type=_literal, metavar="FILE", help="a file that `backup` made")
    restore.add_argument("-y", "--yes", action="store_true", help="do not ask")
    command("check", inspecting.check)
    erase = command("erase", changing.erase, below=True)
    erase.add_argument("--all", action="store_true", help="the whole store")
    erase.add_argument("-y", "--yes", action="store_true", help="do not ask")
    erase.add_argument("--no-scrub", dest="scrub", action="store_false", help="leave the files to a later scrub")
    command("scrub", changing.scrub)
    command("compact", changing.compact)
    command("rekey", changing.rekey)
    mcp = command("mcp", serving.mcp, below=True)
    mcp.add_argument("--readonly", action="store_true", help="offer only the tools that read")
    mcp.add_argument("--timezone", metavar="ZONE", help="the user's, such as Europe/Oslo; default: this machine's")
    mcp.add_argument("--language", default="english", help="of the search by words; default: english")

    # argparse drops a second `--`, which would turn a segment's erasure into its parent's; no argument has a NUL. And
    # with subcommands it allows no option between positional arguments.
    end = argv.index("--") if "--" in argv else len(argv)
    words = [*argv[:end], *("\0" + each for each in argv[end + 1 :])]
    name = next((each for each in words if each != "--json"), None)
    if name not in commands.choices:
        return top.parse_args(words)
    words.remove(name)
    return commands.choices[name].parse_intermixed_args(words, argparse.Namespace(command=name))


def main(argv: Sequence[str] | None = None) -> int:
    args = _parse(sys.argv[1:] if argv is None else argv)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    try:
        memory = _memory(args)
        if args.command == "erase":
            changing.confirm_erasure(args)
        if args.command == "restore":  # the one command that must not open the store
            changing.restore(memory, args, Terminal(args.json))
        else:
            asyncio.run(_run(memory, args))
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit would complain
        return 141
    except (Failure, TieredMemError, OSError, ValueError, ModuleNotFoundError) as error:
        hint = "; pass --create to make one" * (args.command == "import" and "there is no store" in str(error))
        print(f"tieredmem: {one_line(str(error))}{hint}", file=sys.stderr)
        return error.status if isinstance(error, Failure) else 1
    except KeyboardInterrupt:
        return 130
    return 0


def _memory(args: argparse.Namespace) -> TieredMemory:
    if args.store == "-" and not os.environ.get(_STORE_VARIABLE):
        raise Failure(f"for STORE to be -, {_STORE_VARIABLE} must hold a path or a URL", 2)
    store = os.environ[_STORE_VARIABLE] if args.store == "-" else args.store
    if args.command == "mcp":  # which uses the store as a bot does
        memory = TieredMemory(store, encryption_key=keys_from_environment(), registry=None)
    else:
        memory = _for_one_job(store, args)
    if getattr(args, "input", "-") != "-" and not os.path.exists(args.input):
        raise Failure(f"{args.input} does not exist")
    try:
        memory.namespace(*getattr(args, "segments", ()))
        checks.key(getattr(args, "key", "none"))
        checks.key(getattr(args, "tag", "none"), "tag")
    except ValueError as error:
        raise Failure(str(error), 2) from None
    return memory


def _for_one_job(store: str, args: argparse.Namespace) -> TieredMemory:
    memory = TieredMemory(store, l1_bytes=0, l2_bytes=0, encryption_key=keys_from_environment(), registry=None)
    engine = scope_of(memory).engine
    engine.backend.may_create = getattr(args, "create", False)
    engine.sweeper.automatic = False  # looking must change nothing, least of all in a damaged store
    if args.command == "rekey" and engine.cipher is not None:
        engine.cipher.accept_plain()
    return memory


async def _run(memory: TieredMemory, args: argparse.Namespace) -> None:
    loop, task, caught = asyncio.get_running_loop(), asyncio.current_task(), []
    assert task is not None

    def stop(number: int, _frame: object) -> None:
        caught.append(number)
        loop.call_soon_threadsafe(task.cancel)

    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, stop)
    try:
        async with memory:
            await args.run(memory, args, Terminal(args.json))
    finally:
        if caught:  # all is cleaned up, but a thread that is stuck on a pipe would keep the interpreter from ending
            os._exit(128 + caught[0])
