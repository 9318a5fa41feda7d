-- Knowing that this server is the primary, that it is the same one as before, and that its replicas have caught up.

-- A pooler or a proxy can keep a connection open while the server behind it is demoted, so every call asks.
CREATE FUNCTION @.on_primary() RETURNS boolean STABLE LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_read_only') = 'on' THEN
        RAISE read_only_sql_transaction USING MESSAGE = 'the server is a standby, or read-only';
    END IF;
    RETURN true;
END $$;

-- A later release may have migrated the store since the caller opened it.
CREATE FUNCTION @.check_format(known int) RETURNS void STABLE LANGUAGE plpgsql AS $$
DECLARE
    stored int := (SELECT format FROM @.meta);
BEGIN
    IF stored != known THEN
        RAISE 'it has format %, and this release reads up to format %; upgrade tieredmem', stored, known;
    END IF;
END $$;

CREATE FUNCTION @.current_epoch() RETURNS text STABLE LANGUAGE plpgsql AS $$
BEGIN
    -- A restore from a dump makes a new table.
    RETURN (SELECT token || tableoid FROM @.epoch WHERE started = pg_postmaster_start_time() LIMIT 1);
END $$;

CREATE FUNCTION @.this_server() RETURNS text STABLE LANGUAGE sql AS $$
    SELECT extract(epoch FROM pg_postmaster_start_time())::text
$$;

-- Returns how many standbys have synced all that this server has, once that is `wanted` or `patience` has run out. NULL
-- if `server` is another, whose commits this one may lack.
CREATE FUNCTION @.await_replicas(wanted int, server text, patience float8) RETURNS int LANGUAGE plpgsql AS $$
DECLARE
    target pg_lsn;
    have int;
    pause float8 := 0.001;
BEGIN
    PERFORM @.on_primary();
    IF server != @.this_server() THEN
        RETURN NULL;
    END IF;
    target := pg_current_wal_flush_lsn();
    LOOP
        have := (SELECT count(*) FROM pg_stat_replication AS sender WHERE flush_lsn >= target AND NOT EXISTS (
            SELECT FROM pg_replication_slots WHERE active_pid = sender.pid AND slot_type = 'logical'));
        IF have >= wanted OR clock_timestamp() > statement_timestamp() + make_interval(secs => patience) THEN
            RETURN have;
        END IF;
        PERFORM pg_sleep(pause), pg_stat_clear_snapshot();
        pause := least(1.5 * pause, 0.05);
    END LOOP;
END $$;
