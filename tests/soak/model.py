"""What each call does to an actor's own namespace, and what it answers."""

from typing import NamedTuple

from tests.soak.calls import TAIL

WRITES = {"set", "set_many", "delete", "touch", "invalidate", "batch", "append", "trim"}  # the last argument: durable
ATOMICS = {"add", "incr", "update", "pop", "pop_log"}
READS = {"get", "get_many", "entry", "keys", "items", "count", "tail", "size", "entries"}


class Item(NamedTuple):
    value: int
    tagged: bool = False
    expires: bool = False


class State(NamedTuple):
    items: tuple = ()  # sorted pairs of a key and an `Item`
    log: tuple = ()


def apply(state, name, arguments):
    """The state after the call, and its answer."""
    items, log, answer = dict(state.items), list(state.log), None
    match name, *arguments:
        case "set", key, value, tagged, _:
            items[key] = Item(value, tagged)
        case "set_many", key, other, value, _:
            items[key] = items[other] = Item(value)
        case "delete", key, _:
            items.pop(key, None)
        case "touch", key, expires, _ if key in items:
            items[key] = items[key]._replace(expires=expires)
        case "invalidate", _:
            items = {key: item for key, item in items.items() if not item.tagged}
        case "batch", key, other, value, _:
            items[key] = Item(value)
            items.pop(other, None)
            log.append(value)
        case "append", value, _:
            log += [value, -value]
        case "trim", keep, _:
            log = log[-keep:] if keep else []
        case "add", key, value:
            answer = key not in items
            items.setdefault(key, Item(value))
        case "incr" | "update", key, *by:
            old = items.get(key, Item(0))
            answer = old.value + (by[0] if by else 1)
            items[key] = old._replace(value=answer)
        case "pop", key if key in items:
            answer = items.pop(key).value
        case "pop_log", oldest if log:
            answer = log.pop(0 if oldest else -1)
        case "erase", _:
            items, log = {}, []
        case "get", key if key in items:
            answer = items[key].value
        case "entry", key if key in items:
            answer = list(items[key])
        case ["get_many" | "items"]:
            answer = {key: item.value for key, item in items.items()}
        case ["keys"]:
            answer = sorted(items)
        case ["count"]:
            answer = len(items)
        case ["tail"]:
            answer = log[-TAIL:]
        case ["entries"]:
            answer = log[:TAIL]
        case ["size"]:
            answer = len(log)
    return State(tuple(sorted(items.items())), tuple(log)), answer
