"""What a memory should do, in plain dicts. Each method has the name and the result of a step in `test_model`."""

import copy
from dataclasses import dataclass, field

NEVER = float("inf")


@dataclass
class Row:
    value: object
    expires: float = NEVER
    importance: float = 0.5
    tags: tuple = ()


@dataclass
class Rows:
    values: list = field(default_factory=list)
    expires: float = NEVER


class Model:
    def __init__(self, clock):
        self.clock = clock
        self._keys = {}
        self._logs = {}

    def _expiry(self, ttl):
        return NEVER if ttl is None else self.clock() + ttl

    def rows(self, path):
        return {key: row for (at, key), row in sorted(self._keys.items()) if at == path and row.expires > self.clock()}

    def values(self, path, name):
        log = self._logs.get((path, name))
        if log is None or not log.values or log.expires <= self.clock():
            log = self._logs[path, name] = Rows()
        return log.values

    def children(self, path):
        occupied = [at for at, key in self._keys if key in self.rows(at)]
        occupied += [at for at, name in list(self._logs) if self.values(at, name)]
        return sorted({at[len(path)] for at in occupied if len(at) > len(path) and at[: len(path)] == path})

    def set(self, path, key, value, ttl, importance=0.5, tags=()):
        self._keys[path, key] = Row(copy.deepcopy(value), self._expiry(ttl), importance, tuple(tags))

    def delete(self, path, key):
        self._keys.pop((path, key), None)

    def touch(self, path, key, ttl):
        if row := self.rows(path).get(key):
            row.expires = self._expiry(ttl)

    def invalidate(self, path, tag):
        self._keys = {at: row for at, row in self._keys.items() if at[0] != path or tag not in row.tags}

    def clear(self, path):
        self._drop(lambda at: at == path)

    def erase(self, path):
        self._drop(lambda at: at[: len(path)] == path)

    def _drop(self, doomed):
        self._keys = {at: row for at, row in self._keys.items() if not doomed(at[0])}
        self._logs = {at: log for at, log in self._logs.items() if not doomed(at[0])}

    def append(self, path, name, values, ttl):
        self.values(path, name).extend(copy.deepcopy(values))
        if ttl is not None:
            self._logs[path, name].expires = self._expiry(ttl)

    def trim(self, path, name, keep):
        values = self.values(path, name)
        del values[: max(0, len(values) - keep)]

    def batch(self, path, key, value, name, other):
        self.set(path, key, value, None)
        self.append(path, name, [value], None)
        self.delete(path, other)

    def batch_if_absent(self, path, key, value, name, other):
        if key in self.rows(path):
            return "conflict"
        return self.batch(path, key, value, name, other)

    def add(self, path, key, value, ttl, tags):
        if key in self.rows(path):
            return False
        self.set(path, key, value, ttl, tags=tags)
        return True

    def incr(self, path, key, ttl):
        self.add(path, key, 0, ttl, ())
        row = self.rows(path)[key]
        if type(row.value) is not int:
            return "type error"
        row.value += 1
        return row.value

    def wrap(self, path, key):
        self.add(path, key, None, None, ())
        row = self.rows(path)[key]
        row.value = [type(row.value).__name__]
        return row.value

    def pop(self, path, key):
        row = self.rows(path).get(key)
        self.delete(path, key)
        return row.value if row else "absent"

    def pop_log(self, path, name):
        values = self.values(path, name)
        return values.pop() if values else "empty"
