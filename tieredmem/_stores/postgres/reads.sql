-- The frequent reads. A function keeps its plans, which a statement cannot do through a pooler.

-- `number` says which address was found, from 1. The LIMIT makes it a look-up for each, whatever the statistics say.
CREATE FUNCTION @.entries_at(parts bytea[], rests bytea[]) RETURNS TABLE (
    number bigint, version bigint, expires float8, importance float8, stale float8, notes bytea, rank float8, value bytea)
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    RETURN QUERY SELECT n, found.* FROM unnest(parts, rests) WITH ORDINALITY AS wanted (p, r, n), LATERAL (
        SELECT e.version, e.expires, e.importance, e.stale, e.notes, e.rank, e.value FROM @.visible_entries AS e
        WHERE part = p AND rest = r LIMIT 1) AS found WHERE @.on_primary();
END $$;
