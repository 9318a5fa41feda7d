import logging
import os
import stat

import pytest

from tests.fakes import listed


@pytest.mark.posix_only
async def test_new_files_are_for_their_owner_only(make, path):
    umask = os.umask(0)
    try:
        await make().set("key", "value", durable=True)
    finally:
        os.umask(umask)

    modes = {file.name.removeprefix(path.name): stat.S_IMODE(file.stat().st_mode) for file in path.parent.iterdir()}
    assert modes == dict.fromkeys(["", "-wal", "-shm", "-lock"], 0o600)


async def test_debug_logging_shows_no_keys_or_values(make, kind, caplog):
    caplog.set_level(logging.DEBUG)
    mem = make(l1_bytes=0, l2_bytes=0)
    user = mem.namespace("classified segment")
    await user.set("classified key", "classified value", tags=["classified tag"], durable=True)
    await user.log("classified log").append("classified item", durable=True)
    await user.update("classified key", str.upper)
    assert await listed(user.items()) == [("classified key", await user.get("classified key"))]
    assert await user.log("classified log").tail(1) == ["classified item"]
    await user.erase()
    await mem.close()

    assert kind != "sqlite" or any(record.name == "aiosqlite" for record in caplog.records)
    assert "classified" not in caplog.text.lower()
