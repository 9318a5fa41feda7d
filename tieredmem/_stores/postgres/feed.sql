-- A place in the feed is a snapshot, and the news are the records of transactions that it did not see. So commits need
-- no common counter, and may finish in any order. A commit leaves a record for each partition that it changes, and a
-- reader is sent those of the partitions that it follows.

-- After a restore from a dump, even the old records' transaction ids mean nothing.
CREATE FUNCTION @.renew_epoch() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Polls need no standby. If a crash undoes this, it takes the epoch too.
    SET LOCAL synchronous_commit = off;
    PERFORM FROM @.meta FOR UPDATE;
    IF @.current_epoch() IS NULL THEN
        DELETE FROM @.epoch;
        DELETE FROM @.feed;
        UPDATE @.meta SET trimmed_by = NULL, noted_by = NULL, noted = NULL, noted_at = '-infinity';
        INSERT INTO @.epoch VALUES (gen_random_uuid(), pg_postmaster_start_time());
    END IF;
END $$;

CREATE FUNCTION @.reaches(seen pg_snapshot, seen_epoch text) RETURNS boolean STABLE LANGUAGE plpgsql AS $$
BEGIN
    RETURN coalesce(@.current_epoch() = seen_epoch, false)
        AND (SELECT trimmed_by IS NULL OR pg_visible_in_snapshot(trimmed_by, seen) FROM @.meta);
END $$;

CREATE FUNCTION @.unseen(seen pg_snapshot, me bigint) RETURNS SETOF @.feed STABLE LANGUAGE sql AS $$
    SELECT * FROM @.feed WHERE xid >= pg_snapshot_xmax(seen) AND writer != me
    UNION ALL
    SELECT * FROM @.feed WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(seen))) AND writer != me
$$;

-- Being STABLE, it has one snapshot throughout. `records` is NULL for a gap.
CREATE FUNCTION @.changes_since(
    seen pg_snapshot, seen_epoch text, me bigint, selective boolean, late bigint[], since pg_snapshot, since_epoch text,
    OUT snapshot text, OUT epoch text, OUT applied bigint, OUT records bytea[]) STABLE LANGUAGE plpgsql AS $$
BEGIN
    SELECT pg_current_snapshot(), @.current_epoch(), coalesce((SELECT w.applied FROM @.writers AS w WHERE id = me), 0)
        INTO snapshot, epoch, applied;
    IF NOT @.reaches(seen, seen_epoch) THEN
        RETURN;
    ELSIF NOT selective THEN
        records := ARRAY(SELECT changes FROM @.unseen(seen, me));
    ELSIF EXISTS (SELECT FROM @.readers WHERE id = me) THEN
        -- The LIMIT makes it a look-up for each record, so that its cost does not grow with what is followed.
        records := ARRAY(SELECT changes FROM @.unseen(seen, me) AS f
            WHERE f.partition = 0 OR (SELECT true FROM @.follows WHERE reader = me AND partition = f.partition LIMIT 1));
        IF late != '{}' THEN
            records := CASE WHEN @.reaches(since, since_epoch) THEN
                ARRAY(SELECT changes FROM @.unseen(since, me) WHERE partition = ANY (late)) || records END;
        END IF;
    END IF;
END $$;

-- `afresh` is NULL for a reader that wants everything.
CREATE FUNCTION @.poll(
    known_format int, seen text, seen_epoch text, me bigint, number bigint, afresh boolean, added bigint[],
    late bigint[], dropped bigint[], since text, since_epoch text,
    OUT snapshot text, OUT epoch text, OUT applied bigint, OUT records bytea[])
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    PERFORM @.on_primary();
    PERFORM @.check_format(known_format);
    IF afresh OR added != '{}' OR late != '{}' OR dropped != '{}' THEN
        IF afresh THEN
            INSERT INTO @.readers VALUES (me, number) ON CONFLICT DO NOTHING;
        END IF;
        -- A poll that was given up may arrive after its successor, and must not undo it.
        UPDATE @.readers SET asked = number, seen = now() WHERE id = me AND asked <= number;
        IF FOUND THEN
            IF afresh THEN
                DELETE FROM @.follows WHERE reader = me;
            ELSIF dropped != '{}' THEN
                DELETE FROM @.follows WHERE reader = me AND partition = ANY (dropped);
            END IF;
            INSERT INTO @.follows SELECT me, unnest(added || late) ON CONFLICT DO NOTHING;
        END IF;
    ELSIF NOT afresh THEN
        UPDATE @.readers AS r SET seen = now() WHERE id = me AND r.seen < now() - interval '10 s';
    END IF;
    SELECT * INTO snapshot, epoch, applied, records
        FROM @.changes_since(seen::pg_snapshot, seen_epoch, me, afresh IS NOT NULL, late, since::pg_snapshot, since_epoch);
END $$;

CREATE FUNCTION @.drop_readers(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM @.readers WHERE id = ANY (ids);
    DELETE FROM @.follows WHERE reader = ANY (ids);
END $$;
