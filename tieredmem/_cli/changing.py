"""The commands that change the store."""

import asyncio
import os
import sys
from argparse import Namespace as Arguments
from contextlib import suppress

from .._admin import importing, rekeying
from .._api.handle import scope_of
from .._api.memory import TieredMemory
from .._text.showing import json_line
from .terminal import KEY_VARIABLE, Failure, Terminal


async def import_(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Add an export to a store or a namespace."""
    path, source = (
        scope_of(memory.namespace(*args.segments)).path,
        sys.stdin.buffer if args.input == "-" else args.input,
    )
    if args.input == "-" and sys.stdin.isatty():
        raise Failure("name the export with --input, or pipe it in", 2)
    with terminal.progress("importing") as progress:
        values = await importing.import_(scope_of(memory).engine, path, source, progress)
    terminal.show({"values": values}, f"imported {values:,} values")


def confirm_erasure(args: Arguments) -> None:
    """Before any event loop runs, which would keep Ctrl-C from ending the question."""
    if bool(args.segments) == args.all:
        raise Failure("name a namespace, or pass --all for the whole store", 2)
    if not args.yes:
        what = "the whole store" if args.all else f"the namespace {json_line(args.segments)} and all below it"
        print(f"Erase {what}? This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
        if sys.stdin.readline().strip().lower() not in ("y", "yes"):
            raise Failure("nothing was erased; --yes skips the question")


async def erase(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Delete a namespace and all below it, and wipe them from the files."""
    space, store = memory.namespace(*args.segments), scope_of(memory).engine.backend
    found = bool(await store.walk(scope_of(space).path, None) or await store.walk_logs(scope_of(space).path, None))
    await space.erase(scrub=args.scrub)  # even so: an earlier try may have failed to wipe the files
    terminal.show({"erased": True, "was_empty": not found}, "erased" if found else "erased, though it held nothing")


async def scrub(memory: TieredMemory, _args: Arguments, terminal: Terminal) -> None:
    """Remove all that has been deleted from the files, by rewriting them."""
    before = _size(memory)
    await memory.scrub()
    _show_sizes(before, _size(memory), terminal)


async def compact(memory: TieredMemory, _args: Arguments, terminal: Terminal) -> None:
    """Sweep what has expired, and give free space back to the file system."""
    before = _size(memory)
    with terminal.progress("compacting", " steps") as progress:
        await memory.drain()
        while await scope_of(memory).engine.backend.shrink():
            progress(1)
            await asyncio.sleep(0.005)  # another writer's turn
    _show_sizes(before, _size(memory), terminal)


def _size(memory: TieredMemory) -> int:
    file, total = scope_of(memory).engine.backend.file, 0
    for suffix in ("", "-wal") if file else ():
        with suppress(FileNotFoundError):
            total += os.path.getsize(f"{file}{suffix}")
    return total


def _show_sizes(before: int, after: int, terminal: Terminal) -> None:
    terminal.show({"bytes_before": before, "bytes": after}, f"from {before:,} to {after:,} bytes")


async def rekey(memory: TieredMemory, _args: Arguments, terminal: Terminal) -> None:
    """Encrypt every value with the first key; also for a store that is not encrypted yet."""
    if (cipher := scope_of(memory).engine.cipher) is None:
        raise Failure(f"put the new key, and then any old ones, in {KEY_VARIABLE}", 2)
    with terminal.progress("encrypting") as progress:
        values = await rekeying.rekey(scope_of(memory).engine, cipher, progress)
    terminal.show({"values": values}, f"encrypted {values:,} values; only the first key is needed now")
