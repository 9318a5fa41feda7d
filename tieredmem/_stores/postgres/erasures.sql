-- A large erase, clear or invalidation only puts up a fence, which hides the rows of a range until batches have deleted them.
--
-- Each fence starts a new era, and each row notes the era that it was written in. A fence hides only rows of earlier
-- eras. Writing and fencing hold the same partition's lock, so what is written after an erase is never hidden by it.

-- The first test is made once for a whole query, and nearly always settles it.
CREATE VIEW @.visible_entries AS SELECT * FROM @.entries AS e WHERE NOT EXISTS (SELECT FROM @.fences) OR NOT EXISTS (
    SELECT FROM @.fences AS f WHERE NOT of_logs AND e.era < f.era AND (mark IS NULL OR mark = ANY (marks))
        AND (part, rest) >= (low_part, low_rest) AND (part, rest) < (high_part, high_rest));

CREATE VIEW @.visible_logs AS SELECT * FROM @.logs AS l WHERE NOT EXISTS (SELECT FROM @.fences) OR NOT EXISTS (
    SELECT FROM @.fences AS f WHERE of_logs AND l.era < f.era
        AND (part, rest) >= (low_part, low_rest) AND (part, rest) < (high_part, high_rest));

-- A row's place may have been given to another since it was noted, so whatever deletes by place asks this again.
CREATE FUNCTION @.within(address bytea, low bytea, high bytea) RETURNS boolean IMMUTABLE LANGUAGE sql AS $$
    SELECT address >= low AND address < high
$$;

-- The range is either some of one part, or whole parts. Up to 500 rows and 4 MB are deleted on the spot. A bitmap
-- scan would read the whole range before it gave its first row.
CREATE FUNCTION @.erase_range(low_part bytea, low_rest bytea, high_part bytea, high_rest bytea) RETURNS void
LANGUAGE plpgsql SET enable_bitmapscan = off AS $$
DECLARE
    entry_rows tid[];
    log_rows tid[];
    bytes bigint;
    item_count bigint;
    new_era bigint;
    low bytea := low_part || low_rest;
    high bytea := high_part || high_rest;
BEGIN
    IF low_part = high_part THEN
        SELECT array_agg(ctid), sum(size) INTO entry_rows, bytes FROM (SELECT ctid, length(value) AS size
            FROM @.entries WHERE part = low_part AND rest >= low_rest AND rest < high_rest LIMIT 501) AS page;
        SELECT array_agg(ctid), sum(size) INTO log_rows, item_count FROM (SELECT ctid, size
            FROM @.logs WHERE part = low_part AND rest >= low_rest AND rest < high_rest LIMIT 501) AS page;
    ELSE
        SELECT array_agg(ctid), sum(size) INTO entry_rows, bytes FROM (SELECT ctid, length(value) AS size
            FROM @.entries WHERE part >= low_part AND part < high_part LIMIT 501) AS page;
        SELECT array_agg(ctid), sum(size) INTO log_rows, item_count FROM (SELECT ctid, size
            FROM @.logs WHERE part >= low_part AND part < high_part LIMIT 501) AS page;
    END IF;
    IF cardinality(entry_rows) > 500 OR bytes > 4e6 OR item_count > 500 THEN
        UPDATE @.eras SET era = era + 1 RETURNING era INTO new_era;
        INSERT INTO @.fences SELECT new_era, of_logs, low_part, low_rest, high_part, high_rest
            FROM unnest(ARRAY[false, true]) AS of_logs;
    ELSE
        DELETE FROM @.entries WHERE ctid = ANY (entry_rows) AND @.within(part || rest, low, high);
        WITH gone AS (
            DELETE FROM @.logs WHERE ctid = ANY (log_rows) AND @.within(part || rest, low, high) RETURNING *)
        DELETE FROM @.items USING gone WHERE items.part = gone.part AND log = gone.id AND position > floor;
    END IF;
END $$;

-- The same for one path's entries with a tag. The path is compared so that no index can serve it: the tag is the
-- narrower way in.
CREATE FUNCTION @.invalidate(tag bigint, own_part bytea, start bytea) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    tagged tid[];
    bytes bigint;
    new_era bigint;
BEGIN
    SELECT array_agg(ctid), sum(size) INTO tagged, bytes FROM (SELECT ctid, length(value) AS size FROM @.entries
        WHERE marks IS NOT NULL AND marks @> ARRAY[tag]
            AND substr(part || rest, 1, length(own_part || start)) = own_part || start LIMIT 501) AS page;
    IF cardinality(tagged) > 500 OR bytes > 4e6 THEN
        UPDATE @.eras SET era = era + 1 RETURNING era INTO new_era;
        INSERT INTO @.fences VALUES (new_era, false, own_part, start, own_part, start || '\xff'::bytea, tag);
    ELSE
        DELETE FROM @.entries WHERE ctid = ANY (tagged) AND tag = ANY (marks);
    END IF;
END $$;

-- Deletes `count` of a log's items, which are those up to a position, or leaves them to `delete_hidden`.
CREATE FUNCTION @.delete_items(head @.logs, last bigint, count bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF count > 500 THEN
        INSERT INTO @.orphans VALUES (head.part, head.id, 0, last) ON CONFLICT (part, log) DO UPDATE SET through = last;
    ELSE
        DELETE FROM @.items WHERE part = head.part AND log = head.id AND position > head.floor AND position <= last;
    END IF;
END $$;

-- Deletes a batch of what is hidden at or below `path`, and returns whether there may be more. It holds no partition's
-- lock, and passes over rows that a commit holds, so it cannot deadlock with one.
CREATE FUNCTION @.delete_hidden(path bytea) RETURNS boolean LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    batch CONSTANT int := 1000;
    fence @.fences;
    orphan @.orphans;
    hidden tid[];
    looked_at int;
    last bytea[];
    low bytea;
    high bytea;
    reached bigint;
    gone int;
BEGIN
    PERFORM @.on_primary();
    -- A batch that a crash undoes is hidden again, and the sweeper repeats it.
    SET LOCAL synchronous_commit = off;
    SELECT * INTO fence FROM @.fences WHERE low_part || low_rest < path || '\xff'::bytea AND high_part || high_rest > path
        ORDER BY era, of_logs LIMIT 1 FOR UPDATE;
    IF FOUND THEN
        low := fence.low_part || fence.low_rest;
        high := fence.high_part || fence.high_rest;
        IF fence.of_logs THEN
            SELECT array_agg(ctid) FILTER (WHERE era < fence.era), count(*), max(ARRAY[part, rest])
                INTO hidden, looked_at, last FROM (SELECT ctid, era, part, rest FROM @.logs
                WHERE (part, rest) >= (fence.low_part, fence.low_rest) AND (part, rest) < (fence.high_part, fence.high_rest)
                ORDER BY part, rest LIMIT batch) AS page;
            WITH deleted AS (DELETE FROM @.logs WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM @.logs WHERE ctid = ANY (hidden) AND era < fence.era AND @.within(part || rest, low, high)
                FOR UPDATE SKIP LOCKED))
                RETURNING part, id)
            INSERT INTO @.orphans SELECT * FROM deleted ON CONFLICT (part, log) DO UPDATE SET through = DEFAULT;
        ELSE
            SELECT array_agg(ctid) FILTER (WHERE era < fence.era AND (fence.mark IS NULL OR fence.mark = ANY (marks))),
                count(*), max(ARRAY[part, rest])
                INTO hidden, looked_at, last FROM (SELECT ctid, era, part, rest, marks FROM @.entries
                WHERE (part, rest) >= (fence.low_part, fence.low_rest) AND (part, rest) < (fence.high_part, fence.high_rest)
                ORDER BY part, rest LIMIT batch) AS page;
            DELETE FROM @.entries WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM @.entries WHERE ctid = ANY (hidden) AND era < fence.era AND @.within(part || rest, low, high)
                    AND (fence.mark IS NULL OR fence.mark = ANY (marks)) FOR UPDATE SKIP LOCKED));
        END IF;
        GET DIAGNOSTICS gone = ROW_COUNT;
        IF gone < cardinality(hidden) THEN
            PERFORM pg_sleep(0.002); -- the next batch looks at these again
        ELSIF looked_at < batch THEN
            DELETE FROM @.fences WHERE (era, of_logs) = (fence.era, fence.of_logs);
        ELSE
            UPDATE @.fences SET low_part = last[1], low_rest = last[2] || '\x00'::bytea
                WHERE (era, of_logs) = (fence.era, fence.of_logs);
        END IF;
        RETURN true;
    END IF;

    looked_at := 0;
    FOR orphan IN SELECT * FROM @.orphans
        WHERE substr(part, 1, length(path)) = substr(path, 1, length(part)) ORDER BY part, log LIMIT batch / 10
        FOR UPDATE SKIP LOCKED
    LOOP
        WITH deleted AS (DELETE FROM @.items WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @.items WHERE part = orphan.part AND log = orphan.log AND position > orphan.after
                AND position <= orphan.through ORDER BY position LIMIT batch)) RETURNING position)
        SELECT count(*), max(position) INTO gone, reached FROM deleted;
        IF gone < batch THEN
            DELETE FROM @.orphans WHERE (part, log) = (orphan.part, orphan.log);
        ELSE
            UPDATE @.orphans SET after = reached WHERE (part, log) = (orphan.part, orphan.log);
        END IF;
        looked_at := looked_at + gone + 1;
        EXIT WHEN looked_at >= batch;
    END LOOP;
    IF looked_at = 0 AND EXISTS (SELECT FROM @.orphans WHERE substr(part, 1, length(path)) = substr(path, 1, length(part)))
    THEN
        PERFORM pg_sleep(0.002); -- others hold them
        RETURN true;
    END IF;
    RETURN looked_at > 0;
END $$;

CREATE FUNCTION @.microseconds() RETURNS bigint LANGUAGE sql AS $$
    SELECT (extract(epoch FROM clock_timestamp()) * 1000000)::bigint
$$;

-- The marks of other writers' erasures since a horizon (see `clocks.py`), of the paths whose digests are in `lineage`.
CREATE FUNCTION @.erasure_marks(
    me bigint, horizon bigint, age bigint, lineage bytea, OUT server_time bigint, OUT marks bytea[])
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
BEGIN
    server_time := @.microseconds();
    marks := ARRAY(SELECT digest || int8send(at) FROM @.erasures
        WHERE at > least(horizon, server_time - age) AND at <= server_time
            AND writer != me AND position(digest IN lineage) > 0);
END $$;
