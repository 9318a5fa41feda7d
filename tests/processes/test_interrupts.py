"""Ctrl-C can come between any two steps of a blocking call. These programs catch it and go on."""

import textwrap

from tests.processes.scripts import output_of
from tieredmem import TieredMemory

INTERRUPTS = """
import random, signal, time, warnings
warnings.filterwarnings("ignore", "coroutine .* was never awaited")  # one that was made just before Ctrl-C
sys.unraisablehook = lambda lost: lost.exc_type is KeyboardInterrupt or sys.__unraisablehook__(lost)
armed, spans = False, {}

def ctrl_c(*_):
    if armed:
        raise KeyboardInterrupt

signal.signal(signal.SIGALRM, ctrl_c)

def interrupted(call):
    '''Calls it with Ctrl-C due at a random moment, which is kept such that about half of the calls are hit.'''
    global armed
    span = spans.get(call.__name__, 0.0002)
    try:
        try:
            armed = True
            signal.setitimer(signal.ITIMER_REAL, random.uniform(0.000001, span))
            call()
        finally:
            armed = False
            signal.setitimer(signal.ITIMER_REAL, 0)
    except KeyboardInterrupt:
        spans[call.__name__] = span * 1.1
        return True
    spans[call.__name__] = span / 1.1
    return False
"""


def run(main, location):
    return output_of(INTERRUPTS + textwrap.dedent(main), location)


def test_interrupted_writes_happen_wholly_or_not_at_all(location):
    main = """
        mem = TieredMemory(sys.argv[1], flush_interval=0.002).sync
        mem.open()
        keys, log = list("abcde"), mem.log("log")

        def set():
            mem.set("one", number)

        def set_many():
            mem.set_many(dict.fromkeys(keys, number))

        def append():
            log.append(number, number, number)

        def batch():
            with mem.batch() as both:
                both.set("last", number)
                both.append("batches", number)

        def state(mem):
            return {
                set: [mem.get("one")],
                set_many: [mem.get(key) for key in keys],
                append: mem.log("log").tail(3) or [None],
                batch: [mem.get("last"), *(mem.log("batches").tail(1) or [None])],
            }

        last, appended, hits = dict.fromkeys([set, set_many, append, batch]), [], 0
        for number in range(1500):
            call = random.choice(list(last))
            hits += (hit := interrupted(call))
            now = state(mem)
            if not hit or now[call][0] == number:
                last[call] = number
                appended += [number] * 3 * (call is append)
            for each, values in now.items():
                assert {*values} == {last[each]}, (call.__name__, number, each.__name__, values, last[each])
        assert log.tail(10_000) == appended and log.size() == len(appended)

        mem.flush()
        stored = TieredMemory(sys.argv[1], registry=None).sync
        assert state(stored) == state(mem) and stored.log("log").tail(10_000) == appended
        print(hits)
    """
    assert int(run(main, location)) > 100


def test_interrupted_reads_leave_every_read_right(location):
    main = """
        memory = TieredMemory(sys.argv[1], l1_entries=8, l2_entries=8, flush_interval=0.002)
        mem, values, hits = memory.sync, {str(key): [key] for key in range(40)}, 0
        mem.set_many(values, durable=True)

        def get():
            assert mem.get(key) == values[key]

        for number in range(2000):
            key = random.choice(list(values))
            hits += interrupted(get)
            if number % 3 == 0:
                values[key] = [key, number]
                mem.set(key, values[key])
            if number % 2 == 0:
                get()
        assert mem.get_many(values) == asyncio.run(memory.get_many(values)) == dict(mem.items()) == values
        mem.close()
        print(hits)
    """
    assert int(run(main, location)) > 100
    with TieredMemory(location, registry=None).sync as mem:
        assert mem.count() == 40


def test_a_lock_that_is_interrupted_as_it_is_taken_or_released_comes_free(location):
    main = """
        mem, other = TieredMemory(sys.argv[1]).sync, TieredMemory(sys.argv[1], registry=None).sync
        mem.open()

        def take():
            with mem.lock(name, ttl=2):
                pass

        hits = 0
        for name in range(300):
            hits += interrupted(take)
        for name in range(300):
            for each in (other, mem):
                with each.lock(name, timeout=20):
                    pass
        print(hits)
    """
    assert int(run(main, location)) > 30
