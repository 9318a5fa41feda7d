"""The core alone, with a dict for a store and no event loop."""

import ast
import random
from pathlib import Path

import pytest

import tieredmem
from tests.audit import audit_cache
from tieredmem._codec import paths
from tieredmem._codec.values import Codec
from tieredmem._core import tiers as tiers_module
from tieredmem._core.atomics import Atomic, Plan, Snapshot
from tieredmem._core.cache import Cache
from tieredmem._core.delta import Delta, op_size, overlay
from tieredmem._core.erasures import Erasures
from tieredmem._core.freshness import Role, Watch
from tieredmem._core.tiers import MISS, Tiers
from tieredmem._core.timekeeping import Timekeeper
from tieredmem._model import NEVER, Cause, Change, Clear, Commit, Erase, Invalidate, Put, Touch
from tieredmem.metrics._stats import Counts

PACKAGE = Path(tieredmem.__file__).parent
A, BELOW, B = b"a\0", b"a\0x\0", b"b\0"


def new_cache(l1=None, l2=None):
    codec, time = Codec(), Timekeeper(lambda: 0.0, None)
    return Cache(codec, Tiers(codec, time.own, (2**30, l1), (2**30, l2)), Counts(), len, False, lambda: None, time)


def put(cache, path, key, value, tags=()):
    return Put(path, key, cache.make_record(cache.codec.encode(value), NEVER, 0.5, tags, False))


def applied(stored, ops):
    for op in ops:
        if type(op) is Put:
            stored = stored | {(op.path, op.key): op.record}
        elif type(op) is Erase:
            stored = {at: each for at, each in stored.items() if not at[0].startswith(op.path)}
        elif type(op) is Clear:
            stored = {at: each for at, each in stored.items() if at[0] != op.path}
        elif type(op) is Invalidate:
            stored = {at: each for at, each in stored.items() if at[0] != op.path or op.tag not in each.tags}
        stored = {at: each for at, each in stored.items() if each}
    return stored


@pytest.mark.parametrize("seed", range(20))
def test_reads_follow_writes_through_evictions_commits_and_unfinished_purges(seed, monkeypatch):
    monkeypatch.setattr(tiers_module, "_PURGE_STEP", 2)
    choose = random.Random(seed)
    cache, stored, model = new_cache(choose.choice([0, 5, None]), choose.choice([0, 5, None])), {}, {}
    for step in range(600):
        path, key, tag = choose.choice([A, BELOW, B]), choose.choice("abcdefgh"), choose.choice("tu")
        if (luck := choose.random()) < 0.45:
            answer = cache.look_up(path, key)[0] or cache.deliver(
                path, key, overlay(cache.deltas(path), path, key, stored.get((path, key))), True
            )
            assert answer[1] == (cache.decode(model[path, key].data) if (path, key) in model else MISS)
        elif luck < 0.9:
            value = choose.choice([step, [step], "x" * choose.randrange(3000), (step, [])])
            others = [Put(path, key, None), Clear(path), Erase(path), Invalidate(path, tag), Touch(path, key, 0, NEVER)]
            op = put(cache, path, key, value, (tag,)) if luck < 0.82 else choose.choice(others)
            cache.accept(op, op_size(op), value)
            model = applied(model, [op])
        elif luck < 0.97:
            stored = applied(stored, cache.buffers[0].seal(False).head.ops())
            cache.buffers[0].retire(None, False)
            assert stored == model
        else:
            cache.tiers.purge_some()
        audit_cache(cache)


def test_a_large_erasure_takes_effect_at_once_and_drops_its_entries_in_steps():
    cache = new_cache()
    for number in range(5000):
        cache.tiers.put(A + b"%d\0" % (number % 2500), str(number), put(cache, A, "k", 1).record, 1)
    cache.invalidate(Change(Cause.ERASED, paths.digest(A)), foreign=True)
    assert 4000 < cache.tiers.l1.count < 5000 and cache.tiers.find(A + b"2499\0", "4999") is None
    while cache.tiers.purges:
        cache.tiers.purge_some()
    assert (cache.tiers.l1.bytes, list(cache.tiers.spaces.by_path)) == (0, [b""])


@pytest.mark.parametrize(
    ("role", "cause", "foreign", "breaks"),
    [
        (Role.READ, Cause.DROPPED, False, True),
        (Role.LOAD, Cause.DROPPED, True, False),
        (Role.LOAD, Cause.WRITTEN, False, True),
        (Role.LOAD, Cause.INVALIDATED, True, False),
        (Role.GUARD, Cause.WRITTEN, False, False),
        (Role.GUARD, Cause.WRITTEN, True, True),
        (Role.START, Cause.CLEARED, False, False),
    ],
)
def test_a_watch_minds_the_changes_that_matter_to_its_role(role, cause, foreign, breaks):
    cache = new_cache()
    watch, other = (cache.freshness.add(Watch(path, "k", role, ("tag",))) for path in (A, B))
    cache.invalidate(Change(cause, A, ("k",)), foreign)
    assert (watch.broken, other.broken) == (breaks, False)


def test_atomics_see_earlier_writes_and_their_commit_expects_only_what_they_read_of_the_store():
    class Waiting:
        done = bool

    cache = new_cache()

    def double(key):
        def compute(snapshot):
            value = 2 * cache.decode(snapshot.get(A, key, 0).data)
            return [put(cache, A, key, value)], value

        return Atomic(A, [(A, key)], compute, Waiting)

    stored, plan = put(cache, A, "old", 3).record, Plan(Commit(1, 1, (), False, 0))
    script = [double("old"), put(cache, A, "new", 5), double("new"), double("old")]
    plan.run(script, Snapshot(Delta(), {(A, "old"): stored}, {}), Erasures())
    assert ([result for _, result, _ in plan.outcomes], plan.commit.expected) == ([6, 10, 12], {(A, "old"): stored})


def nodes(folder):
    return [(file.name, node) for file in folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_bytes()))]


def test_the_core_never_awaits():
    assert not [name for name, node in nodes(PACKAGE / "_core") if isinstance(node, ast.AsyncFunctionDef)]


def test_every_class_says_what_it_is_for():
    classes = [(name, node) for name, node in nodes(PACKAGE) if isinstance(node, ast.ClassDef)]
    assert classes and not [(name, node.name) for name, node in classes if not ast.get_docstring(node)]
