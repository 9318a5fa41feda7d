-- Turns the tables of format 1 into those of format 2. No entry, log or item is rewritten.

DROP TABLE @.feed, @.epoch;

ALTER TABLE @.meta ADD id int PRIMARY KEY DEFAULT 1;
UPDATE @.meta SET format = 2;

CREATE TABLE @.floors (id int PRIMARY KEY, issued bigint NOT NULL DEFAULT 0) WITH (fillfactor = 30);
INSERT INTO @.floors SELECT id, issued FROM @.shards;
CREATE TABLE @.usage (process int PRIMARY KEY, bytes bigint NOT NULL) WITH (fillfactor = 30);
INSERT INTO @.usage SELECT 0, sum(bytes) FROM @.shards;
DROP TABLE @.shards;

ALTER TABLE @.entries DROP shard, ADD era bigint NOT NULL DEFAULT 0;
ALTER TABLE @.logs DROP shard, ADD era bigint NOT NULL DEFAULT 0;
ALTER TABLE @.items DROP shard;

CREATE UNLOGGED TABLE @.epoch (token text PRIMARY KEY, started timestamptz NOT NULL);

CREATE TABLE @.partitions (
    id bigint PRIMARY KEY,
    issued bigint NOT NULL DEFAULT 0,
    claimant bigint NOT NULL DEFAULT 0,
    claimed_until timestamptz NOT NULL DEFAULT '-infinity',
    made timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 70);
CREATE INDEX ON @.partitions (made);

CREATE TABLE @.eras (id int PRIMARY KEY DEFAULT 1, era bigint NOT NULL);
INSERT INTO @.eras (era) VALUES (0);

CREATE TABLE @.fences (
    era bigint,
    of_logs boolean,
    low_part bytea NOT NULL,
    low_rest bytea NOT NULL,
    high_part bytea NOT NULL,
    high_rest bytea NOT NULL,
    PRIMARY KEY (era, of_logs)
);

CREATE TABLE @.orphans (part bytea, log bigint, after bigint NOT NULL DEFAULT 0, PRIMARY KEY (part, log));

CREATE TABLE @.feed (
    xid xid8 DEFAULT pg_current_xact_id(),
    partition bigint,
    writer bigint,
    marks bytea NOT NULL,
    changes bytea NOT NULL,
    PRIMARY KEY (xid, partition, writer)
);
ALTER TABLE @.feed ALTER COLUMN marks SET STORAGE EXTERNAL;

CREATE UNLOGGED TABLE @.readers (
    id bigint PRIMARY KEY,
    asked bigint NOT NULL,
    seen timestamptz NOT NULL DEFAULT now()
) WITH (fillfactor = 30);
CREATE UNLOGGED TABLE @.follows (reader bigint, partition bigint, PRIMARY KEY (reader, partition));

CREATE UNLOGGED TABLE @.sweeper (id int PRIMARY KEY DEFAULT 1, holder bigint NOT NULL, until timestamptz NOT NULL);
