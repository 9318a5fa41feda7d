-- A place in the feed is a snapshot, and the news are the records of transactions that it did not see. So commits need
-- no common counter, and may finish in any order. A commit leaves a record for each partition that it changes, and
-- points the inbox of each of that partition's followers at it. So a poll costs what its own reader has to hear.
--
-- A commit that is under way while a reader starts to follow a partition may miss that reader. So the partition is
-- *recent*, and read from the feed itself, in that poll and the next. The second takes a transaction id, which is above
-- that of any such commit, and from then on the reader also looks at the unseen records below that `horizon`.

-- After a restore from a dump, even the old records' transaction ids mean nothing.
CREATE FUNCTION @.renew_epoch() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    -- Polls need no standby. If a crash undoes this, it takes the epoch too.
    SET LOCAL synchronous_commit = off;
    PERFORM FROM @.meta FOR UPDATE;
    IF @.current_epoch() IS NULL THEN
        DELETE FROM @.epoch;
        DELETE FROM @.feed;
        DELETE FROM @.inbox;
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

-- The same for some partitions. Only the index that they lead has these comparisons in its order.
CREATE FUNCTION @.unseen_in(wanted bigint[], seen pg_snapshot, me bigint) RETURNS SETOF @.feed STABLE LANGUAGE sql AS $$
    SELECT found.* FROM unnest(wanted) AS each (id), LATERAL (
        SELECT * FROM @.feed WHERE partition = id AND (partition, xid) >= (id, pg_snapshot_xmax(seen)) AND writer != me
        OFFSET 0) AS found
    UNION ALL
    SELECT * FROM @.feed WHERE xid = ANY (ARRAY(SELECT pg_snapshot_xip(seen))) AND writer != me
        AND (partition IN (SELECT unnest(wanted))) IS TRUE
$$;

-- The LIMIT makes it a look-up for each record, so that its cost does not grow with what is followed.
CREATE FUNCTION @.is_followed(me bigint, id bigint) RETURNS SETOF boolean STABLE LANGUAGE sql AS $$
    SELECT true FROM @.follows WHERE reader = me AND partition = id LIMIT 1
$$;

-- Being STABLE, it has one snapshot throughout. `records` is NULL for a gap.
CREATE FUNCTION @.changes_since(
    seen pg_snapshot, seen_epoch text, me bigint, selective boolean, recent bigint[], horizon xid8, late bigint[],
    since pg_snapshot, since_epoch text,
    OUT snapshot text, OUT epoch text, OUT applied bigint, OUT records bytea[]) STABLE LANGUAGE plpgsql AS $$
BEGIN
    SELECT pg_current_snapshot(), @.current_epoch(),
        coalesce((SELECT w.applied FROM @.writers AS w WHERE id = me ORDER BY page DESC LIMIT 1), 0)
        INTO snapshot, epoch, applied;
    IF NOT @.reaches(seen, seen_epoch) THEN
        RETURN;
    ELSIF NOT selective THEN
        records := ARRAY(SELECT changes FROM @.unseen(seen, me));
    ELSIF EXISTS (SELECT FROM @.readers WHERE id = me) THEN
        records := ARRAY(
            SELECT changes FROM @.unseen_in(recent || 0::bigint, seen, me)
            UNION ALL
            SELECT (SELECT changes FROM @.feed WHERE (xid, partition, writer) = (i.xid, i.partition, i.writer)) FROM (
                SELECT * FROM @.inbox WHERE reader = me AND xid >= pg_snapshot_xmax(seen)
                UNION ALL
                SELECT * FROM @.inbox WHERE reader = me AND xid = ANY (ARRAY(SELECT pg_snapshot_xip(seen)))) AS i,
                @.is_followed(me, i.partition) WHERE i.partition NOT IN (SELECT unnest(recent)));
        IF pg_snapshot_xmin(seen) < horizon THEN
            records := records || ARRAY(
                SELECT changes FROM @.unseen(seen, me) AS f, @.is_followed(me, f.partition)
                WHERE f.xid < horizon AND f.partition NOT IN (SELECT unnest(recent)) AND NOT EXISTS (SELECT FROM @.inbox AS i
                    WHERE (i.reader, i.xid, i.partition, i.writer) = (me, f.xid, f.partition, f.writer) OFFSET 0));
        END IF;
        IF late != '{}' THEN
            records := CASE WHEN @.reaches(since, since_epoch) THEN
                ARRAY(SELECT changes FROM @.unseen_in(late, since, me)) || records END;
        END IF;
    END IF;
END $$;

-- `afresh` is NULL for a reader that wants everything. `recent` are the partitions that its last poll added.
CREATE FUNCTION @.poll(
    known_format int, seen text, seen_epoch text, recent bigint[], INOUT horizon text, me bigint, number bigint,
    afresh boolean, added bigint[], late bigint[], dropped bigint[], since text, since_epoch text,
    OUT snapshot text, OUT epoch text, OUT applied bigint, OUT records bytea[])
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    earlier_horizon xid8 := horizon;
BEGIN
    PERFORM @.on_primary();
    PERFORM @.check_format(known_format);
    SET LOCAL synchronous_commit = off; -- a read that prunes a page would otherwise have it wait for a standby
    IF recent != '{}' THEN
        horizon := pg_current_xact_id();
    END IF;
    IF afresh OR added != '{}' OR late != '{}' OR dropped != '{}' THEN
        IF afresh THEN
            INSERT INTO @.readers VALUES (me, number) ON CONFLICT DO NOTHING;
        END IF;
        -- A poll that was given up may arrive after its successor, and must not undo it.
        UPDATE @.readers SET asked = number WHERE id = me AND asked <= number;
        IF FOUND THEN
            IF afresh THEN
                DELETE FROM @.follows WHERE reader = me;
            ELSIF dropped != '{}' THEN
                DELETE FROM @.follows WHERE reader = me AND partition = ANY (dropped);
            END IF;
            INSERT INTO @.follows SELECT me, unnest(added || late) ON CONFLICT DO NOTHING;
        END IF;
        recent := ARRAY(SELECT id FROM unnest(recent) AS id, @.is_followed(me, id) UNION SELECT unnest(added || late));
    END IF;
    IF afresh IS NOT NULL THEN
        UPDATE @.readers AS r SET seen = now() WHERE id = me AND r.seen < now() - interval '10 s';
        IF FOUND THEN
            DELETE FROM @.inbox WHERE reader = me AND pg_visible_in_snapshot(xid, seen::pg_snapshot);
        END IF;
    END IF;
    SELECT * INTO snapshot, epoch, applied, records FROM @.changes_since(
        seen::pg_snapshot, seen_epoch, me, afresh IS NOT NULL, recent, earlier_horizon, late, since::pg_snapshot, since_epoch);
END $$;

CREATE FUNCTION @.drop_readers(ids bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM @.readers WHERE id = ANY (ids);
    DELETE FROM @.follows WHERE reader = ANY (ids);
    DELETE FROM @.inbox WHERE reader = ANY (ids);
END $$;
