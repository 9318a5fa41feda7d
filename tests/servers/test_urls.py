import pytest

from tieredmem import TieredMemory


@pytest.mark.parametrize(
    "store",
    [
        "host=db dbname=x password=hunter2",
        "sslmode=require; Password=hunter2",
        "localhost:6379",
        "db.internal:5432/bots",
        "bot:hunter2@db/bots",
        "jdbc:postgresql://bot:hunter2@db/bots",
        '"postgresql://bot:hunter2@db/bots"',
        "'redis://:hunter2@db'",
        "STORE=redis://:hunter2@db",
        "postgresql+asyncpg:/bot:hunter2@db",
        "postgresql+psycopg://bot:hunter2@db",
        "postgresql://bot:hun/ter2@db/bots",
        "redis://:hunter2@db?replicas=some",
        "redis://db/0,password=hunter2",
        "postgresql://bot%3Ahunter2@db/bots",
    ],
)
def test_what_is_neither_a_file_nor_a_usable_url_is_refused_without_its_password(store):
    with pytest.raises(ValueError, match=r"URL|connection string|address|replicas") as raised:
        TieredMemory(store)
    assert "hun" not in str(raised.value)


@pytest.mark.parametrize("name", ["./localhost:6379", "bot@home.db", "data/user=1.db", "12:30.db", "it's.db"])
def test_an_odd_name_of_a_file_is_still_a_file(name):
    assert TieredMemory(name)._engine.backend.file.endswith(name.removeprefix("./"))


@pytest.mark.parametrize("url", ["redis://:pw@db:6379", "postgresql://bot:pw@db:5432/bots", "valkey://db:6379/0"])
def test_a_whole_url_is_not_taken_for_a_mistake(url):
    assert TieredMemory(url)._engine.backend.file is None
