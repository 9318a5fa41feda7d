-- Every table. The other files hold only what a migration drops and makes again. `@` stands for the schema.
--
-- An address is split into `part`, its path's first two segments, and `rest`, so every key is led by the partition.
-- Every table has a primary key, since a publication of all tables forbids updating one that has none.

CREATE TABLE @.meta (
    format int NOT NULL,
    keys bytea NOT NULL DEFAULT '',
    generation bigint NOT NULL DEFAULT 1,
    trimmed_by xid8, -- a reader who has seen this transaction has seen every record that is gone
    noted_by xid8,
    noted pg_snapshot, -- what the next trim removes
    noted_at timestamptz NOT NULL DEFAULT '-infinity',
    id int PRIMARY KEY DEFAULT 1
);
INSERT INTO @.meta (format) VALUES (3);

-- The least that a partition's count of log positions can be. Partitions share these by their ids' lowest ten bits.
CREATE TABLE @.floors (id int PRIMARY KEY, issued bigint NOT NULL DEFAULT 0) WITH (fillfactor = 30);
INSERT INTO @.floors (id) SELECT generate_series(1, 1024);

-- A long transaction elsewhere keeps every version of a row, and a look-up by key would read them all. So the rows that
-- each commit changes have a `page` in their key, which goes up every 64 changes, and the highest is looked up.

-- The bytes in use are the sum. Each server process adds to a row of its own, so none waits for another.
CREATE TABLE @.usage (
    process int,
    bytes bigint NOT NULL,
    evictable bigint NOT NULL DEFAULT 0,
    changes bigint NOT NULL DEFAULT 0,
    page bigint DEFAULT 0,
    PRIMARY KEY (process, page)
) WITH (fillfactor = 30);

-- That sum, as one worker last took it.
CREATE UNLOGGED TABLE @.totals (
    id int PRIMARY KEY DEFAULT 1, bytes bigint NOT NULL, evictable bigint NOT NULL, worker bigint NOT NULL,
    at timestamptz NOT NULL
);

CREATE TABLE @.entries (
    part bytea,
    rest bytea,
    version bigint NOT NULL,
    expires float8 NOT NULL,
    importance float8 NOT NULL,
    stale float8 NOT NULL,
    rank float8,
    notes bytea, -- see `pack_notes`
    marks bigint[],
    value bytea NOT NULL,
    era bigint NOT NULL DEFAULT 0, -- see erasures.sql
    PRIMARY KEY (part, rest)
) WITH (fillfactor = 90);
CREATE INDEX ON @.entries ((expires + stale)) WHERE expires < 'infinity';
CREATE INDEX ON @.entries (rank) WHERE rank IS NOT NULL;
CREATE INDEX ON @.entries USING gin (marks) WHERE marks IS NOT NULL;

CREATE TABLE @.logs (
    part bytea,
    rest bytea,
    id bigint NOT NULL,
    version bigint NOT NULL,
    size bigint NOT NULL,
    expires float8 NOT NULL,
    era bigint NOT NULL DEFAULT 0,
    floor bigint NOT NULL DEFAULT 0, -- its items up to this position have been trimmed, and may be orphans
    PRIMARY KEY (part, rest)
) WITH (fillfactor = 70);
CREATE INDEX ON @.logs (expires) WHERE expires < 'infinity';

CREATE TABLE @.items (
    part bytea,
    log bigint,
    position bigint,
    value bytea NOT NULL,
    PRIMARY KEY (part, log, position)
);

CREATE TABLE @.writers (
    id bigint,
    applied bigint NOT NULL DEFAULT 0,
    refused bigint NOT NULL DEFAULT 0,
    positions bigint[] NOT NULL DEFAULT '{}',
    seen timestamptz NOT NULL DEFAULT now(),
    ring bytea,
    page bigint DEFAULT 0,
    PRIMARY KEY (id, page)
) WITH (fillfactor = 30);

-- The marks of the last week's erasures, which keep out writes that were issued before them.
CREATE TABLE @.erasures (at bigint, digest bytea, writer bigint NOT NULL, PRIMARY KEY (at, digest));

-- A crash or a failover empties an unlogged table, and so tells readers that history may have been rewound.
CREATE UNLOGGED TABLE @.epoch (token text PRIMARY KEY, started timestamptz NOT NULL);

-- See partitions.sql.
CREATE TABLE @.partitions (
    id bigint PRIMARY KEY, -- a digest
    issued bigint NOT NULL DEFAULT 0,
    claimant bigint NOT NULL DEFAULT 0,
    claimed_until timestamptz NOT NULL DEFAULT '-infinity',
    made timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 70);
CREATE INDEX ON @.partitions (made);

-- See erasures.sql.
CREATE TABLE @.eras (id int PRIMARY KEY DEFAULT 1, era bigint NOT NULL);
INSERT INTO @.eras (era) VALUES (0);

CREATE TABLE @.fences (
    era bigint,
    of_logs boolean,
    low_part bytea NOT NULL, -- it moves up as the rows go
    low_rest bytea NOT NULL,
    high_part bytea NOT NULL,
    high_rest bytea NOT NULL,
    mark bigint, -- with a tag's, it hides only the entries that have the tag
    PRIMARY KEY (era, of_logs)
);

-- Items that no log has any more, and that have yet to be deleted.
CREATE TABLE @.orphans (
    part bytea,
    log bigint,
    after bigint NOT NULL DEFAULT 0,
    through bigint NOT NULL DEFAULT 9223372036854775807,
    PRIMARY KEY (part, log)
);

-- See feed.sql.
CREATE TABLE @.feed (
    xid xid8 DEFAULT pg_current_xact_id(),
    partition bigint, -- 0 for what concerns every reader
    writer bigint, -- 0 for what upkeep dropped, which its own writer must hear of too
    marks bytea NOT NULL,
    changes bytea NOT NULL,
    PRIMARY KEY (xid, partition, writer)
);
CREATE INDEX ON @.feed (partition, xid);
ALTER TABLE @.feed ALTER COLUMN marks SET STORAGE EXTERNAL; -- or each `substr` would decompress it

-- What empties these also changes the epoch. Being unlogged, they cost a poll no wait for a disk or a standby.
CREATE UNLOGGED TABLE @.readers (
    id bigint PRIMARY KEY,
    asked bigint NOT NULL, -- the number of its last poll that changed what it follows
    seen timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 30);
CREATE UNLOGGED TABLE @.follows (reader bigint, partition bigint, PRIMARY KEY (reader, partition));
CREATE INDEX ON @.follows (partition);
CREATE UNLOGGED TABLE @.inbox (
    reader bigint, xid xid8, partition bigint, writer bigint, PRIMARY KEY (reader, xid, partition, writer)
);

CREATE UNLOGGED TABLE @.sweeper (id int PRIMARY KEY DEFAULT 1, holder bigint NOT NULL, until timestamptz NOT NULL);
