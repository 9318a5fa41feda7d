-- Format 1. `@` stands for the schema.
--
-- An address is split into `part`, its path's first two segments, and `rest`, so every key is led by the partition.
-- A commit locks a row of `shards` for each partition that it touches, in order.
-- A place in the feed is a snapshot, and the news are the records of transactions that it did not see. So commits need
-- no common counter, and may finish in any order.

CREATE TABLE @.meta (
    format int NOT NULL,
    keys bytea NOT NULL DEFAULT '',
    generation bigint NOT NULL DEFAULT 1,
    trimmed_by xid8, -- a reader who has seen this transaction has seen every record that is gone
    noted_by xid8,
    noted pg_snapshot, -- what the next trim removes
    noted_at timestamptz NOT NULL DEFAULT '-infinity'
);
INSERT INTO @.meta (format) VALUES (1);

-- A crash or a failover empties an unlogged table, and so tells readers that history may have been rewound.
CREATE UNLOGGED TABLE @.epoch (token text NOT NULL, started timestamptz NOT NULL);

CREATE TABLE @.shards (
    id int PRIMARY KEY,
    issued bigint NOT NULL DEFAULT 0,
    bytes bigint NOT NULL DEFAULT 0,
    claimant bigint NOT NULL DEFAULT 0,
    claimed_until timestamptz NOT NULL DEFAULT '-infinity'
) WITH (fillfactor = 30);
INSERT INTO @.shards (id) SELECT generate_series(1, 1024);

CREATE TABLE @.entries (
    part bytea,
    rest bytea,
    shard int NOT NULL,
    version bigint NOT NULL,
    expires float8 NOT NULL,
    importance float8 NOT NULL,
    stale float8 NOT NULL,
    rank float8,
    tags bytea,
    marks bigint[],
    value bytea NOT NULL,
    PRIMARY KEY (part, rest)
) WITH (fillfactor = 90);
CREATE INDEX ON @.entries ((expires + stale)) WHERE expires < 'infinity';
CREATE INDEX ON @.entries (rank) WHERE rank IS NOT NULL;
CREATE INDEX ON @.entries USING gin (marks) WHERE marks IS NOT NULL;

CREATE TABLE @.logs (
    part bytea,
    rest bytea,
    shard int NOT NULL,
    id bigint NOT NULL,
    version bigint NOT NULL,
    size bigint NOT NULL,
    expires float8 NOT NULL,
    PRIMARY KEY (part, rest)
) WITH (fillfactor = 70);
CREATE INDEX ON @.logs (expires) WHERE expires < 'infinity';

CREATE TABLE @.items (
    part bytea,
    log bigint,
    position bigint,
    shard int NOT NULL,
    value bytea NOT NULL,
    PRIMARY KEY (part, log, position)
);

CREATE TABLE @.feed (
    xid xid8 DEFAULT pg_current_xact_id(),
    writer bigint,
    marks bytea NOT NULL,
    changes bytea NOT NULL,
    PRIMARY KEY (xid, writer)
);

CREATE TABLE @.writers (
    id bigint PRIMARY KEY,
    number bigint NOT NULL DEFAULT 0,
    refused bigint NOT NULL DEFAULT 0,
    positions bigint[] NOT NULL DEFAULT '{}',
    seen timestamptz NOT NULL DEFAULT now(),
    ring bytea
) WITH (fillfactor = 30);

-- A table's size on disk does not fall when rows go, so what is in use is counted.
CREATE FUNCTION @.count_bytes() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    IF TG_OP = 'INSERT' THEN
        UPDATE @.shards SET bytes = bytes + change FROM (
            SELECT shard, sum(length(value) + 150) AS change FROM added GROUP BY shard) AS sums WHERE id = shard;
    ELSIF TG_OP = 'DELETE' THEN
        UPDATE @.shards SET bytes = bytes - change FROM (
            SELECT shard, sum(length(value) + 150) AS change FROM removed GROUP BY shard) AS sums WHERE id = shard;
    ELSE
        UPDATE @.shards SET bytes = bytes + change FROM (
            SELECT shard, sum(size) AS change FROM (
                SELECT shard, length(value) AS size FROM added UNION ALL SELECT shard, -length(value) FROM removed
            ) AS sizes GROUP BY shard) AS sums WHERE id = shard AND change != 0;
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

CREATE FUNCTION @.empty_log() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM @.items USING removed WHERE items.part = removed.part AND items.log = removed.id;
    RETURN NULL;
END $$;

CREATE TRIGGER removed AFTER DELETE ON @.logs REFERENCING OLD TABLE AS removed EXECUTE FUNCTION @.empty_log();

CREATE FUNCTION @.current_epoch() RETURNS text STABLE LANGUAGE plpgsql AS $$
BEGIN
    -- A restore from a dump makes a new table.
    RETURN (SELECT token || tableoid FROM @.epoch WHERE started = pg_postmaster_start_time() LIMIT 1);
END $$;

-- After a restore from a dump, even the old records' transaction ids mean nothing.
CREATE FUNCTION @.renew_epoch() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @.meta FOR UPDATE;
    IF @.current_epoch() IS NULL THEN
        DELETE FROM @.epoch;
        DELETE FROM @.feed;
        UPDATE @.meta SET trimmed_by = NULL, noted_by = NULL, noted = NULL, noted_at = '-infinity';
        INSERT INTO @.epoch VALUES (gen_random_uuid(), pg_postmaster_start_time());
    END IF;
END $$;

CREATE FUNCTION @.trim_feed(every float8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    due @.meta;
BEGIN
    SELECT * INTO due FROM @.meta WHERE noted_at < now() - make_interval(secs => every) FOR UPDATE SKIP LOCKED;
    IF FOUND THEN
        DELETE FROM @.feed WHERE xid < pg_snapshot_xmax(due.noted) AND pg_visible_in_snapshot(xid, due.noted);
        DELETE FROM @.writers WHERE seen < now() - interval '7 days';
        UPDATE @.meta SET trimmed_by = noted_by, noted_by = pg_current_xact_id(), noted = pg_current_snapshot(),
            noted_at = now();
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

-- Being STABLE, it has one snapshot throughout.
CREATE FUNCTION @.news(seen text, seen_epoch text, me bigint,
    OUT snapshot text, OUT epoch text, OUT applied bigint, OUT records bytea[])
STABLE LANGUAGE plpgsql SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    since pg_snapshot := seen;
BEGIN
    SELECT pg_current_snapshot(), @.current_epoch(), coalesce((SELECT number FROM @.writers WHERE id = me), 0)
        INTO snapshot, epoch, applied;
    IF @.reaches(since, seen_epoch) THEN
        records := ARRAY(SELECT changes FROM @.unseen(since, me));
    END IF;
END $$;
