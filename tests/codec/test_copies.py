from hypothesis import given
from hypothesis import strategies as st

from tests.audit import audit
from tieredmem._codec.copies import copier

plain = st.recursive(
    st.none() | st.integers() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(st.text(max_size=3), inner, max_size=4),
)


def containers(value):
    if isinstance(value, dict | list):
        yield id(value)
        for item in value.values() if isinstance(value, dict) else value:
            yield from containers(item)


@given(st.lists(plain) | st.dictionaries(st.text(), plain))
def test_a_copy_is_equal_and_shares_no_container(value):
    copy = copier(value)[0](value)
    assert repr(copy) == repr(value)
    assert set(containers(copy)).isdisjoint(containers(value))


async def test_changing_a_much_read_value_never_reaches_the_cache(mem):
    await mem.set("k", {"list": [{"n": 1}]})
    before = mem.stats().l1_bytes
    for _ in range(100):
        value = await mem.get("k")
        assert value == {"list": [{"n": 1}]}
        value["list"][0]["n"] += 1
        value["list"].append(2)
    assert mem.stats().l1_bytes > before, "it was never kept decoded"
    audit(mem)
    await mem.set("k", ["new"])
    assert await mem.get("k") == ["new"]
