-- Counting the bytes in use, trimming what is no longer needed, and taking turns to sweep.

-- A table's size on disk does not fall when rows go, so what is in use is counted.
CREATE FUNCTION @.count_bytes() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    change bigint := 0;
    evictable_change bigint := 0;
BEGIN
    IF TG_TABLE_NAME = 'items' THEN
        IF TG_OP != 'DELETE' THEN
            change := (SELECT coalesce(sum(length(value) + 150), 0) FROM added);
        END IF;
        IF TG_OP != 'INSERT' THEN
            change := change - (SELECT coalesce(sum(length(value) + 150), 0) FROM removed);
        END IF;
    ELSE
        IF TG_OP != 'DELETE' THEN
            SELECT coalesce(sum(size), 0), coalesce(sum(size) FILTER (WHERE rank IS NOT NULL), 0)
                INTO change, evictable_change FROM (SELECT length(value) + 150 AS size, rank FROM added) AS sizes;
        END IF;
        IF TG_OP != 'INSERT' THEN
            SELECT change - coalesce(sum(size), 0), evictable_change - coalesce(sum(size) FILTER (WHERE rank IS NOT NULL), 0)
                INTO change, evictable_change FROM (SELECT length(value) + 150 AS size, rank FROM removed) AS sizes;
        END IF;
    END IF;
    IF change != 0 OR evictable_change != 0 THEN
        UPDATE @.usage SET bytes = bytes + change, evictable = evictable + evictable_change, changes = changes + 1,
            page = (changes + 1) / 64
            WHERE ctid = (SELECT ctid FROM @.usage WHERE process = pg_backend_pid() ORDER BY page DESC LIMIT 1);
        IF NOT FOUND THEN
            INSERT INTO @.usage VALUES (pg_backend_pid(), change, evictable_change);
        END IF;
    END IF;
    RETURN NULL;
END $$;

CREATE TRIGGER added AFTER INSERT ON @.entries REFERENCING NEW TABLE AS added EXECUTE FUNCTION @.count_bytes();
CREATE TRIGGER removed AFTER DELETE ON @.entries REFERENCING OLD TABLE AS removed EXECUTE FUNCTION @.count_bytes();
CREATE TRIGGER changed AFTER UPDATE ON @.entries REFERENCING NEW TABLE AS added OLD TABLE AS removed
    EXECUTE FUNCTION @.count_bytes();
CREATE TRIGGER added AFTER INSERT ON @.items REFERENCING NEW TABLE AS added EXECUTE FUNCTION @.count_bytes();
CREATE TRIGGER removed AFTER DELETE ON @.items REFERENCING OLD TABLE AS removed EXECUTE FUNCTION @.count_bytes();
CREATE TRIGGER changed AFTER UPDATE ON @.items REFERENCING NEW TABLE AS added OLD TABLE AS removed
    EXECUTE FUNCTION @.count_bytes();

-- Every worker calls it about once a second, and one of them does what is due.
CREATE FUNCTION @.upkeep(me bigint, every float8, OUT used_bytes bigint, OUT evictable_bytes bigint, OUT hiding boolean)
LANGUAGE plpgsql SET jit = off AS $$
DECLARE
    batch CONSTANT int := 50000;
    due @.meta;
    gone int;
BEGIN
    PERFORM @.on_primary();
    SET LOCAL synchronous_commit = off;
    SELECT * INTO due FROM @.meta WHERE noted_at < now() - make_interval(secs => every) FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        DELETE FROM @.feed WHERE ctid = ANY (ARRAY(SELECT ctid FROM @.feed
            WHERE xid < pg_snapshot_xmax(due.noted) AND pg_visible_in_snapshot(xid, due.noted) LIMIT batch));
        GET DIAGNOSTICS gone = ROW_COUNT;
        UPDATE @.meta SET trimmed_by = noted_by;
        IF gone < batch THEN
            UPDATE @.meta SET noted_by = pg_current_xact_id(), noted = pg_current_snapshot(), noted_at = now();
        END IF;
        DELETE FROM @.writers WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @.writers WHERE seen < now() - interval '7 days' LIMIT batch));
        DELETE FROM @.erasures WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @.erasures WHERE at < (SELECT @.microseconds() - 7 * 86400 * 1000000::bigint) LIMIT batch));
        PERFORM @.drop_readers(ARRAY(
            SELECT id FROM @.readers WHERE seen < now() - interval '2 min' LIMIT 100 FOR UPDATE SKIP LOCKED));
        -- A commit may have written to the inbox of a reader that was just leaving.
        DELETE FROM @.inbox WHERE ctid = ANY (ARRAY(
            SELECT ctid FROM @.inbox WHERE reader NOT IN (SELECT id FROM @.readers) LIMIT batch));
        WITH ended AS (DELETE FROM @.usage WHERE process IN (
            SELECT process FROM @.usage WHERE process != 0 AND process NOT IN (SELECT pid FROM pg_stat_activity)
            FOR UPDATE SKIP LOCKED) RETURNING bytes, evictable)
        INSERT INTO @.usage SELECT 0, coalesce(sum(bytes), 0), coalesce(sum(evictable), 0) FROM ended ON CONFLICT (process, page)
            DO UPDATE SET bytes = usage.bytes + excluded.bytes, evictable = usage.evictable + excluded.evictable;
        -- The clock was set back, and would come by these marks a second time.
        DELETE FROM @.erasures WHERE at > (SELECT @.microseconds());
    END IF;
    PERFORM @.retire_partitions();
    SELECT bytes, evictable INTO used_bytes, evictable_bytes FROM @.totals
        WHERE worker != me AND at BETWEEN now() - interval '1 s' AND now()
            AND NOT EXISTS (SELECT FROM @.sweeper WHERE holder = me);
    IF NOT FOUND THEN
        SELECT coalesce(sum(bytes), 0), coalesce(sum(evictable), 0) INTO used_bytes, evictable_bytes FROM @.usage;
        IF pg_try_advisory_xact_lock('@.meta'::regclass::oid::int, 2) THEN
            INSERT INTO @.totals VALUES (1, used_bytes, evictable_bytes, me, now()) ON CONFLICT (id)
                DO UPDATE SET bytes = used_bytes, evictable = evictable_bytes, worker = me, at = now();
        END IF;
    END IF;
    hiding := EXISTS (SELECT FROM @.fences) OR EXISTS (SELECT FROM @.orphans);
END $$;

-- Takes or extends the turn, unless another has it.
CREATE FUNCTION @.take_turn(me bigint, seconds float8) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO @.sweeper VALUES (1, me, now() + make_interval(secs => seconds)) ON CONFLICT (id)
        DO UPDATE SET holder = me, until = excluded.until WHERE sweeper.holder = me OR sweeper.until < now();
    RETURN FOUND;
END $$;

CREATE FUNCTION @.leave(writer bigint, me bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL synchronous_commit = local;
    UPDATE @.writers SET ring = NULL WHERE id = writer;
    PERFORM @.drop_readers(ARRAY[writer]);
    DELETE FROM @.sweeper WHERE holder = me;
END $$;
