"""Brings the tables of a PostgreSQL store from format 1 or 2 to format 3."""

from importlib.resources import files


def migration(found: int) -> str:
    """Return the statements that leave only the tables, in today's form. The caller makes the functions and views."""
    names = ["postgres_clear", *(f"postgres_from_{step}" for step in range(found, 3))]
    return "".join((files(__package__) / f"{name}.sql").read_text("utf-8") for name in names)
