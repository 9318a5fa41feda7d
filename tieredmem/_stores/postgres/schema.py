"""The script that makes a store, or brings one to this release's format."""

from importlib.resources import files
from zlib import crc32

FORMAT = 2

_REST = ("primary", "partitions", "erasures", "feed", "upkeep", "reads", "commit")


def _read(*names: str) -> str:
    return "".join((files(__package__) / f"{name}.sql").read_text("utf-8") for name in names)


def script(prefix: str) -> str:
    """One transaction, so an interruption leaves all as it was. Any number of workers may run it at once."""
    # Creating a schema that exists needs a privilege that its owner may lack. Catalogs are queried, and not looked
    # up in, because their caches may not yet show what the lock's last holder made.
    tables = f"SELECT FROM pg_tables WHERE schemaname = '{prefix}' AND tablename"
    return f"""
        SELECT pg_advisory_xact_lock({crc32(prefix.encode())});
        DO $outer$ BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{prefix}') THEN
                CREATE SCHEMA @;
            END IF;
            IF NOT EXISTS ({tables} = 'epoch') THEN
                EXECUTE $definition${_read("tables")}$definition$;
            ELSIF EXISTS ({tables} = 'shards') THEN
                EXECUTE $definition${_read("from_format_1")}$definition$;
            ELSE
                RETURN;
            END IF;
            EXECUTE $definition${_read(*_REST)}$definition$;
        END $outer$"""
