-- Waits for the workers' calls to end, and drops all but the tables.

-- Running workers take the tables in several orders. Giving up sooner than a deadlock is looked for spares both sides.
DO $$
DECLARE
    home oid := '@.meta'::regclass::oid;
    tables text;
    dropping text;
BEGIN
    SELECT relnamespace INTO home FROM pg_class WHERE oid = home;
    SELECT string_agg(oid::regclass::text, ', ' ORDER BY relname != 'writers', relname) INTO tables
        FROM pg_class WHERE relnamespace = home AND relkind = 'r' AND relname IN (
            'writers', 'meta', 'entries', 'logs', 'items', 'feed', 'epoch', 'shards', 'floors', 'usage', 'partitions',
            'eras', 'fences', 'orphans', 'readers', 'follows', 'sweeper');
    SET LOCAL lock_timeout = '200ms';
    FOR attempt IN 1..21 LOOP
        IF attempt = 21 THEN
            RAISE 'it cannot be moved to a new format while a long transaction, such as a dump, is using its tables';
        END IF;
        BEGIN
            EXECUTE 'LOCK ' || tables;
            EXIT;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
            PERFORM pg_sleep(0.05 * random());
        END;
    END LOOP;
    SET LOCAL lock_timeout = DEFAULT;

    -- By name, since the schema may hold a user's own objects too. Triggers go with their functions.
    DROP VIEW IF EXISTS @.live_entries, @.live_logs;
    IF EXISTS (SELECT FROM pg_class WHERE relnamespace = home AND relname = 'shards' AND relkind = 'v') THEN
        DROP VIEW @.shards;
    END IF;
    FOR dropping IN SELECT oid::regprocedure::text FROM pg_proc WHERE pronamespace = home AND proname IN (
        'apply_commit', 'apply_to_entries', 'apply_to_logs', 'as_numbers', 'await_replicas', 'changes_since', 'commit',
        'count_bytes', 'current_epoch', 'delete_hidden', 'drop_readers', 'empty_log', 'erase_range', 'issued', 'leave',
        'lock_partitions', 'news', 'on_primary', 'poll', 'reaches', 'read_entries', 'refuse_format_1', 'renew_epoch',
        'retire_partitions', 'rewrite', 'rewrite_values', 'swap_keys', 'take_turn', 'this_server', 'tidy', 'trim_feed',
        'unseen', 'within')
    LOOP
        EXECUTE 'DROP FUNCTION ' || dropping || ' CASCADE';
    END LOOP;
    DROP TYPE @.step;
END $$;
