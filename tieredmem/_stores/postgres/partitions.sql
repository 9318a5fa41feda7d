-- Locks. A commit locks the row of each partition that it touches, in order, and makes the row if there is none.
-- Whatever concerns all partitions takes the store's advisory lock instead, which every commit shares.

CREATE FUNCTION @.lock_partitions(ids bigint[], everything boolean) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF everything THEN
        PERFORM pg_advisory_xact_lock('@.meta'::regclass::oid::int, 0);
    ELSE
        PERFORM pg_advisory_xact_lock_shared('@.meta'::regclass::oid::int, 0);
    END IF;
    -- A row that conflicts is locked even though it is not updated.
    INSERT INTO @.partitions (id) SELECT unnest(ids) ORDER BY 1 ON CONFLICT (id) DO UPDATE SET issued = 0 WHERE false;
END $$;

-- No item of the partition has a later position.
CREATE FUNCTION @.issued(partition_id bigint) RETURNS bigint STABLE LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    RETURN greatest((SELECT issued FROM @.partitions WHERE id = partition_id),
        (SELECT issued FROM @.floors WHERE id = (partition_id & 1023) + 1));
END $$;

-- Rows would otherwise stay for every partition that there has ever been. Their counts live on in `floors`.
CREATE FUNCTION @.retire_partitions() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF pg_try_advisory_xact_lock('@.meta'::regclass::oid::int, 1) THEN
        WITH gone AS (
            DELETE FROM @.partitions WHERE id = ANY (ARRAY(
                SELECT id FROM @.partitions WHERE made < now() - interval '1 hour' AND claimed_until < now()
                ORDER BY made LIMIT 2000 FOR UPDATE SKIP LOCKED))
            RETURNING (id & 1023) + 1 AS floor, issued)
        UPDATE @.floors SET issued = most FROM (SELECT floor, max(issued) AS most FROM gone GROUP BY floor) AS raised
            WHERE id = floor AND issued < most;
    END IF;
END $$;
