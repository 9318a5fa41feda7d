-- Format 2: the tables that outlast a migration from format 1. `@` stands for the schema.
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
INSERT INTO @.meta (format) VALUES (2);

-- The least that a partition's count of log positions can be. Partitions share these by their ids' lowest ten bits.
CREATE TABLE @.floors (id int PRIMARY KEY, issued bigint NOT NULL DEFAULT 0) WITH (fillfactor = 30);
INSERT INTO @.floors (id) SELECT generate_series(1, 1024);

-- The bytes in use are the sum. Each server process adds to a row of its own, so none waits for another.
CREATE TABLE @.usage (process int PRIMARY KEY, bytes bigint NOT NULL) WITH (fillfactor = 30);

CREATE TABLE @.entries (
    part bytea,
    rest bytea,
    version bigint NOT NULL,
    expires float8 NOT NULL,
    importance float8 NOT NULL,
    stale float8 NOT NULL,
    rank float8,
    tags bytea,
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
    id bigint PRIMARY KEY,
    number bigint NOT NULL DEFAULT 0,
    refused bigint NOT NULL DEFAULT 0,
    positions bigint[] NOT NULL DEFAULT '{}',
    seen timestamptz NOT NULL DEFAULT now(),
    ring bytea
) WITH (fillfactor = 30);
