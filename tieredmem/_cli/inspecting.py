"""The commands that leave the store as it is."""

import asyncio
import os
import sys
from argparse import Namespace as Arguments
from datetime import UTC, datetime
from typing import Any

from .. import _checks as checks
from .._admin import exporting, full_scan, lines
from .._api.handle import scope_of
from .._api.memory import TieredMemory
from .._codec import paths
from .._codec.jsonable import CODEC, to_json
from .._model import NEVER, Record
from .._stores.keyuse import PLAIN
from .._text.showing import json_line
from ..errors import DecodeError
from .terminal import Failure, Terminal


async def count(memory: TieredMemory, path: bytes, terminal: Terminal) -> dict[str, int]:
    totals = dict.fromkeys(("entries", "logs", "log_values", "value_bytes"), 0)
    engine, address, now = scope_of(memory).engine, None, memory.clock()
    with terminal.progress("counting") as progress:
        async for page in full_scan.pages(engine.backend, engine.cipher, path):
            for value in page:
                if full_scan.is_users(value, now):
                    totals["entries" if value.record else "log_values"] += 1
                    totals["value_bytes"] += len(value.data)
                    totals["logs"] += not value.record and value.address != address
                    address = value.address
            progress(len(page))
    return totals


async def stats(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Count what a store or a namespace holds."""
    store = scope_of(memory).engine.backend
    use = await store.key_use()
    keys = [key.hex() for key in (*use.current, *use.fading) if key != PLAIN]
    result = {
        **await count(memory, scope_of(memory.namespace(*args.segments)).path, terminal),
        "store_bytes": (await store.survey(0)).used_bytes,
        "encryption_keys": keys,
    }
    if terminal.json:
        terminal.show(result, "")
    else:
        for name, value in result.items():
            print(f"{name:16}{value:,}" if isinstance(value, int) else f"{name:16}{', '.join(keys) or 'none'}")


async def ls(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """List a namespace's children, layers, rankings, queues, logs and keys."""
    engine, space = scope_of(memory).engine, memory.namespace(*args.segments)

    def show(kind: str, name: str, **about: Any) -> None:
        if name.startswith(args.prefix):
            columns = _columns(about) if args.long else ""
            terminal.show({"kind": kind, "name": to_json(name), **about}, f"{kind:10}{columns}{name}")

    async for child in engine.scans.children(scope_of(space).path):
        if paths.is_users(child):
            show("namespace", paths.segment_name(child))
        elif child in (paths.RANKING, paths.QUEUE):
            kind, handle = ("ranking", space.ranking) if child == paths.RANKING else ("queue", space.queue)
            async for each in engine.scans.children(scope_of(space).path + child):
                name = paths.segment_name(each)
                show(kind, name, **({"values": await handle(name).size(), "expires_at": None} if args.long else {}))
        elif child != paths.LOGS:
            show("layer", child[1:-1].decode())
    async for name in engine.scans.log_names(scope_of(space).path + paths.LOGS):
        if not (size := await space.log(name).size()):
            continue
        if args.long:
            head = await engine.store.read_log((scope_of(space).path + paths.LOGS, name), 0, 1)
            show("log", name, values=size, expires_at=None if head.expires == NEVER else head.expires)
        else:
            show("log", name)
    async for page in engine.scans.pages(scope_of(space).path, checks.prefix(args.prefix), values=args.long):
        for key, record in page:
            show("key", key, **({"bytes": len(record.data), **_about(record)} if args.long else {}))


def _about(record: Record) -> dict[str, Any]:
    expires_at = None if record.expires == NEVER else record.expires
    return {"expires_at": expires_at, "importance": record.importance, "tags": to_json(list(record.tags))}


def _columns(about: dict[str, Any]) -> str:
    """Return the size, expiry, importance and tags columns of one line of `ls`.

    Tags are quoted and come before the name, so that neither can pass for the other.
    """
    size = f"{about['bytes']:,} B" if "bytes" in about else f"{about['values']:,} values" if about else "-"
    expiry = _moment(about["expires_at"]) if about else "-"
    importance = f"{about['importance']:.3g}" if "importance" in about else "-"
    tags = json_line(about["tags"]) if about.get("tags") else "-"
    return f"{size:>12}  {expiry:20}  {importance:5}  {tags:16}  "


def _moment(expires_at: float | None) -> str:
    if expires_at is None:
        return "never"
    try:
        return f"{datetime.fromtimestamp(expires_at, UTC):%Y-%m-%dT%H:%M:%SZ}"
    except (OverflowError, ValueError, OSError):
        return "after 9999"


async def get(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Print a value as JSON, whatever its class."""
    engine, path, key = scope_of(memory).engine, scope_of(memory.namespace(*args.segments)).path, checks.key(args.key)
    found = False
    if args.log:
        async for page in engine.logs.pages(path + paths.LOGS, key, 0, None, False, None):
            found = True
            for item in page:
                value = to_json(CODEC.decode(item.data))
                terminal.show({"position": item.position, "value": value}, json_line(value))
    elif (record := await engine.keys.peek(path, key)) is not None and record.expires > engine.cache.now():
        found, value = True, to_json(CODEC.decode(record.data))
        terminal.show({"value": value, **_about(record)}, json_line(value))
    if not found:
        raise Failure(f"there is no such {'log' if args.log else 'key'}")


def _refuse_to_replace(args: Arguments) -> None:
    if os.path.exists(args.output) and not args.force:
        raise Failure(f"{args.output} exists; pass --force to replace it")


async def export(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Write a store or a namespace as JSON Lines, unencrypted."""
    path, piped, skipped = scope_of(memory.namespace(*args.segments)).path, args.output == "-", 0
    if not piped:
        _refuse_to_replace(args)

    def skip(place: dict[str, Any]) -> None:
        nonlocal skipped
        skipped += 1
        terminal.show({"damaged": place}, f"damaged: {json_line(place)}", aside=True)

    target = sys.stdout.buffer if piped else args.output
    try:
        with terminal.progress("exporting") as progress:
            values = await exporting.export(
                scope_of(memory).engine, path, target, skip if args.skip_damaged else None, progress
            )
    except DecodeError as error:
        raise Failure(f"{error}, and --skip-damaged exports the rest") from None
    text = f"exported {values:,} values" + f", and skipped {skipped:,}" * bool(skipped)
    terminal.show({"values": values, "skipped": skipped}, text, aside=piped)


async def backup(memory: TieredMemory, args: Arguments, terminal: Terminal) -> None:
    """Copy a store's file as it is at one moment."""
    _refuse_to_replace(args)
    with terminal.progress("copying", " s") as progress:
        copying = asyncio.ensure_future(memory.backup(args.output))
        while not (await asyncio.wait([copying], timeout=1))[0]:
            progress(1)
    copying.result()
    size = os.path.getsize(args.output)
    terminal.show({"bytes": size}, f"copied {size:,} bytes")


async def check(memory: TieredMemory, _args: Arguments, terminal: Terminal) -> None:
    """Verify the store's structure and every value, and name what is damaged."""
    store, now, values, damaged = scope_of(memory).engine.backend, memory.clock(), 0, 0
    problems = await store.check()
    for problem in problems:
        terminal.show({"problem": problem}, f"problem: {problem}")
    with terminal.progress("checking") as progress:
        async for page in full_scan.pages(store, scope_of(memory).engine.cipher, paths.ROOT, salvage=True):
            for value in page:
                if full_scan.is_users(value, now):
                    values += 1
                    try:
                        CODEC.decode(value.data)
                    except DecodeError:
                        damaged += 1
                        place = lines.place(value, paths.ROOT) | (
                            {"position": value.position} if value.position else {}
                        )
                        terminal.show({"damaged": place}, f"damaged: {json_line(place)}")
            progress(len(page))
    result = {"ok": not (problems or damaged), "values": values, "damaged_values": damaged}
    terminal.show(result, f"checked {values:,} values: {damaged:,} damaged")
    if not result["ok"]:
        raise Failure("the store is damaged; `tieredmem export --skip-damaged` rescues the rest")
