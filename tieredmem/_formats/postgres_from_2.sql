-- Turns the tables of format 2 into those of format 3. No entry, log or item is rewritten.
--
-- The columns get new names, as some functions and views do, so every call of a worker that is still running fails.

ALTER TABLE @.entries RENAME tags TO notes;
ALTER TABLE @.writers RENAME number TO applied;
ALTER TABLE @.writers DROP CONSTRAINT writers_pkey, ADD page bigint DEFAULT 0, ADD PRIMARY KEY (id, page);
ALTER TABLE @.logs ADD floor bigint NOT NULL DEFAULT 0;
ALTER TABLE @.fences ADD mark bigint;
ALTER TABLE @.orphans ADD through bigint NOT NULL DEFAULT 9223372036854775807;
ALTER TABLE @.usage DROP CONSTRAINT usage_pkey, ADD evictable bigint NOT NULL DEFAULT 0,
    ADD changes bigint NOT NULL DEFAULT 0, ADD page bigint DEFAULT 0, ADD PRIMARY KEY (process, page);
INSERT INTO @.usage SELECT 0, 0, coalesce(sum(length(value) + 150), 0) FROM @.entries WHERE rank IS NOT NULL
    ON CONFLICT (process, page) DO UPDATE SET evictable = excluded.evictable;
CREATE TABLE @.erasures (at bigint, digest bytea, writer bigint NOT NULL, PRIMARY KEY (at, digest));
CREATE UNLOGGED TABLE @.totals (
    id int PRIMARY KEY DEFAULT 1, bytes bigint NOT NULL, evictable bigint NOT NULL, worker bigint NOT NULL,
    at timestamptz NOT NULL
);
CREATE INDEX ON @.feed (partition, xid);
CREATE INDEX ON @.follows (partition);
CREATE UNLOGGED TABLE @.inbox (
    reader bigint, xid xid8, partition bigint, writer bigint, PRIMARY KEY (reader, xid, partition, writer)
);
UPDATE @.meta SET format = 3;
