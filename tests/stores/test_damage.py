import pytest

from tests.fakes import listed
from tieredmem import DecodeError

MARKER = "the value to damage"


async def flip_a_bit(mem, path):
    """The result is still valid msgpack, so only a checksum can notice."""
    await mem.close()
    data = bytearray(path.read_bytes())
    assert data.count(MARKER.encode()) == 1
    data[data.index(MARKER.encode())] ^= 1
    path.write_bytes(data)
    await mem.open()


async def test_flipped_bit_in_a_value_raises_and_other_keys_still_read(mem, path):
    await mem.set_many({"before": 1, "damaged": MARKER, "later": 2})
    await flip_a_bit(mem, path)

    for _ in range(2):
        with pytest.raises(DecodeError):
            await mem.get("damaged")
    assert await mem.get_many(["before", "later"]) == {"before": 1, "later": 2}
    assert await listed(mem.keys()) == ["before", "damaged", "later"]


async def test_damaged_value_is_loaded_again(mem, path):
    async def loader():
        return "fresh"

    await mem.set("damaged", MARKER)
    await flip_a_bit(mem, path)

    assert await mem.get_or_set("damaged", loader) == "fresh"
    assert await mem.get("damaged") == "fresh"


async def test_flipped_bit_in_a_log_raises_and_later_items_still_read(mem, path):
    await mem.log("log").append(MARKER, "intact")
    await flip_a_bit(mem, path)

    with pytest.raises(DecodeError):
        await mem.log("log").tail(2)
    assert await mem.log("log").tail(1) == ["intact"]
