"""The commands that change the store."""

import asyncio
import os
import signal
import sys
from argparse import Namespace as Arguments
from contextlib import suppress

from .._admin import importing, rekeying, restoring
from .._api.handle import scope_of
from .._api.memory import TieredMemory
from .._text.showing import json_line, one_line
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


async def delete(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Delete a key or a log."""
    engine, space = scope_of(memory).engine, memory.namespace(*args.segments)
    if args.log:
        found = bool(await space.log(args.key).size())
        await space.log(args.key).clear(durable=True)
    else:
        record = await engine.keys.peek(scope_of(space).path, args.key)
        found = record is not None and record.expires + record.stale > engine.cache.now()
        await space.delete(args.key, durable=True)  # even if absent: a load of it may be under way
    text = "deleted" if found else f"there was no such {'log' if args.log else 'key'}"
    terminal.show({"deleted": found}, text)


async def invalidate(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Delete a namespace's entries that carry a tag."""
    await memory.namespace(*args.segments).invalidate(args.tag, recursive=args.recursive, durable=True)
    terminal.show({"invalidated": True}, "invalidated")


def restore(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Replace all that a store holds with a backup. No process may have the store open."""
    if (file := scope_of(memory).engine.backend.file) is None:
        raise Failure("only a store in a file can be restored; for a server, use its own tools", 2)
    backup, store = restoring.locate(args.backup, file)
    if os.path.exists(store) and not args.yes:
        _ask(f"Replace all that {store} holds with {backup}?", "nothing was restored")
    signal.signal(signal.SIGTERM, lambda number, _frame: sys.exit(128 + number))  # so that it cleans up, as on Ctrl-C
    with terminal.progress("restoring", "B") as progress:
        aside = restoring.restore(backup, store, progress)
    size = os.path.getsize(store)
    text = f"restored {size:,} bytes" + f"; what was there is damaged, and is kept as {aside}" * bool(aside)
    terminal.show({"bytes": size, "set_aside": aside}, text)


def confirm_erasure(args: Arguments) -> None:
    """Check that the arguments say what to erase, and ask the user to confirm unless `--yes` was given.

    It is called before any event loop runs, since a loop would keep Ctrl-C from ending the question.
    """
    if bool(args.segments) == args.all:
        raise Failure("name a namespace, or pass --all for the whole store", 2)
    if not args.yes:
        what = "the whole store" if args.all else f"the namespace {json_line(args.segments)} and all below it"
        _ask(f"Erase {what}?", "nothing was erased")


def _ask(question: str, declined: str) -> None:
    print(f"{one_line(question)} This cannot be undone. [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise Failure(f"{declined}; --yes skips the question")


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
