"""Work on a store as a whole: export, import, backup, rekey, check, compact, erase and scrub."""
