-- Turns format 1 into what `tables.sql` makes. No entry, log or item is rewritten, so its time does not grow with them.

-- Running workers take these in several orders. Giving up sooner than a deadlock is looked for spares both sides.
DO $$ BEGIN
    SET LOCAL lock_timeout = '200ms';
    FOR attempt IN 1..20 LOOP
        BEGIN
            LOCK @.writers, @.shards, @.meta, @.epoch, @.feed, @.entries, @.logs, @.items;
            RETURN;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.05 * random());
        END;
    END LOOP;
    RAISE 'it cannot be moved to format 2 while a long transaction, such as a dump, is using its tables';
END $$;

DROP FUNCTION @.commit, @.news, @.rewrite, @.apply_to_entries, @.apply_to_logs, @.as_numbers, @.unseen, @.reaches,
    @.trim_feed, @.renew_epoch, @.current_epoch;
DROP FUNCTION @.count_bytes, @.empty_log CASCADE; -- with their triggers
DROP TYPE @.step;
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

CREATE FUNCTION @.refuse_format_1() RETURNS boolean STABLE LANGUAGE plpgsql AS $$ BEGIN
    RAISE 'a newer release has moved it to format 2; upgrade tieredmem';
END $$;

-- What a worker that knows only format 1 uses to poll and to commit. A commit that was waiting meets the view.
CREATE VIEW @.shards AS SELECT id, issued, 0 AS bytes FROM @.floors WHERE @.refuse_format_1();

CREATE FUNCTION @.news(text, text, bigint, OUT snapshot text, OUT epoch text, OUT applied bigint, OUT records bytea[])
LANGUAGE plpgsql AS $$ BEGIN PERFORM @.refuse_format_1(); END $$;

CREATE FUNCTION @.commit(
    bigint, bigint, bytea, bigint, int[], text, text, bytea, float8, int, int[], text[], bytea[], bytea[], int[],
    bigint[], bigint[], float8[], float8[], float8[], float8[], bytea[], int[], int[], bytea, bytea, bytea, bytea,
    OUT verdict int, OUT numbers bigint[], OUT behind boolean)
LANGUAGE plpgsql AS $$ BEGIN PERFORM @.refuse_format_1(); END $$;
