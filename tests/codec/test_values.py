import enum
import tracemalloc
import zoneinfo
from collections import defaultdict
from datetime import UTC, datetime, time, timedelta, timezone
from decimal import Decimal

import msgpack
import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from tieredmem import DecodeError, EncodeError, LimitError
from tieredmem._codec.limits import MAX_BYTES
from tieredmem._codec.values import Codec

codec = Codec()

zones = st.sampled_from([None, UTC, timezone(timedelta(hours=-3.5), "NST"), zoneinfo.ZoneInfo("Europe/Berlin")])
leaves = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.integers(-(2**70), 2**70),
    st.floats(allow_nan=False),
    st.text(st.characters(exclude_categories=())),
    st.binary(),
    st.datetimes(timezones=zones),
    st.dates(),
    st.times(timezones=zones),
    st.timedeltas(),
    st.decimals(allow_nan=False),
    st.uuids(),
)
hashables = st.recursive(
    leaves, lambda inner: st.lists(inner, max_size=3).map(tuple) | st.frozensets(inner, max_size=3), max_leaves=4
)
values = st.recursive(
    hashables | st.binary().map(bytearray) | st.sets(hashables, max_size=3),
    lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(hashables, inner),
    max_leaves=8,
)


def spelled(value):
    """Equal only if the types are too."""
    if isinstance(value, dict):
        return dict, [(spelled(key), spelled(item)) for key, item in value.items()]
    if isinstance(value, set | frozenset):
        return type(value), sorted(repr(spelled(item)) for item in value)
    return (type(value), [spelled(item) for item in value]) if isinstance(value, list | tuple) else repr(value)


def nested(depth, wrap):
    value = 0
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.filterwarnings("ignore:Generating overly large repr")
@given(values)
@example({"a": [2**64, -(2**63) - 1, 2**64 - 1, -(2**63)]})
@example({"\ud800": "\udfff"})
@example([bytearray(b"x"), {1: 2}, -0.0, float("nan"), Decimal("-0.10")])
@example(datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=zoneinfo.ZoneInfo("Europe/Berlin")))
@example(time(1, 2, tzinfo=UTC))
def test_a_value_comes_back_with_the_same_types(value):
    data = codec.encode(value)
    assert spelled(codec.decode(data)) == spelled(value)
    assert data[0] == 0xC1 or spelled(msgpack.unpackb(data)) == spelled(value)


def test_a_plain_value_is_ordinary_msgpack():
    value = {"a": [1, 2.5, None, True, b"x", {"b": "c"}]}
    assert msgpack.unpackb(codec.encode(value)) == value


class Colour(enum.IntEnum):
    RED = 1


class Text(str):
    pass


@pytest.mark.parametrize(
    "value",
    [object(), Colour.RED, Text("x"), defaultdict(lambda: 0), memoryview(b"x"), msgpack.ExtType(1, b"")],
)
@pytest.mark.parametrize("wrap", [lambda x: x, lambda x: {"a": [x]}, lambda x: (x,)])
def test_what_would_come_back_as_another_type_is_refused(value, wrap):
    with pytest.raises(EncodeError, match=type(value).__name__):
        codec.encode(wrap(value))


@pytest.mark.parametrize("wrap", [lambda x: [x], lambda x: {"k": x}, lambda x: (x,), lambda x: {1: x}])
def test_nesting_is_limited_to_128(wrap):
    assert codec.decode(codec.encode(nested(128, wrap))) == nested(128, wrap)
    with pytest.raises(LimitError, match="128"):
        codec.encode(nested(129, wrap))


def test_a_value_that_contains_itself_is_refused():
    cycle = []
    cycle += [cycle, cycle]
    with pytest.raises(LimitError, match="itself"):
        codec.encode(cycle)


@pytest.mark.parametrize("container", [list, tuple])
def test_a_value_that_would_expand_to_a_terabyte_is_refused_before_it_does(container):
    with pytest.raises(LimitError, match="64 MiB"):
        codec.encode(container([b"x" * 2**20] * 2**20))


def test_the_size_limit_counts_encoded_bytes():
    assert len(codec.encode(b"x" * (MAX_BYTES - 5))) == MAX_BYTES
    with pytest.raises(LimitError):
        codec.encode("é" * (MAX_BYTES // 2))


@given(st.binary(max_size=30), st.booleans())
def test_any_bytes_decode_or_raise_decode_error(data, rich):
    try:
        value = codec.decode(b"\xc1" * rich + data)
    except DecodeError as error:
        assert "value" in str(error)
    else:
        assert not isinstance(value, Exception)


def doubled(times, wrap):
    return nested(times, lambda value: wrap((value, value)))


HUGE = {
    "big ints": lambda: [1 << 8_000_000] * 5000,
    "big ints in a tuple": lambda: (1 << 8_000_000,) * 5000,
    "long decimals": lambda: [Decimal("1" * 10**6)] * 5000,
    "floats": lambda: [[1.5] * 1000] * 60_000,
    "empty lists": lambda: [[[]] * 10_000] * 10_000,
    "doubled tuple": lambda: doubled(60, tuple),
    "doubled list": lambda: doubled(60, list),
    "doubled dict": lambda: nested(60, lambda value: {"a": value, "b": value}),
    "doubled at two depths": lambda: nested(60, lambda value: (value, (value,))),
}


@pytest.mark.parametrize("make_value", HUGE.values(), ids=HUGE)
def test_a_huge_value_is_refused_without_being_expanded(make_value):
    value = make_value()
    tracemalloc.start()
    try:
        with pytest.raises(LimitError, match="64 MiB"):
            codec.encode(value)
        assert tracemalloc.get_traced_memory()[1] < 2 * MAX_BYTES
    finally:
        tracemalloc.stop()


def test_a_large_value_that_repeats_its_parts_comes_back():
    for value in (doubled(17, tuple), doubled(19, list), [{"a": 2**70}] * 50_000):
        assert codec.decode(codec.encode(value)) == value
