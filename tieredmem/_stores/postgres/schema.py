"""The scripts that make a store, or bring one to this release's format.

Each is one transaction, so an interruption leaves all as it was. Any number of workers may run one at once.
"""

from importlib.resources import files
from zlib import crc32

from ..._formats.postgres import migration

_ROUTINES = ("primary", "partitions", "erasures", "feed", "upkeep", "reads", "commit")


def _read(*names: str) -> str:
    return "".join((files(__package__) / f"{name}.sql").read_text("utf-8") for name in names)


def creating(prefix: str) -> str:
    # Creating a schema that exists needs a privilege that its owner may lack. Catalogs are queried, and not looked
    # up in, because their caches may not yet show what the lock's last holder made.
    return f"""
        SELECT pg_advisory_xact_lock({crc32(prefix.encode())});
        DO $outer$ BEGIN
            IF NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = '{prefix}') THEN
                CREATE SCHEMA @;
            END IF;
            IF NOT EXISTS (SELECT FROM pg_tables WHERE schemaname = '{prefix}' AND tablename = 'epoch') THEN
                EXECUTE $definition${_read("tables", *_ROUTINES)}$definition$;
            END IF;
        END $outer$"""


def migrating(prefix: str, found: int) -> str:
    return f"""
        SET LOCAL statement_timeout = 0;
        SELECT pg_advisory_xact_lock({crc32(prefix.encode())});
        DO $outer$ BEGIN
            IF (SELECT format FROM @.meta) = {found} THEN
                EXECUTE $definition${migration(found)}{_read(*_ROUTINES)}$definition$;
            END IF;
        END $outer$"""
