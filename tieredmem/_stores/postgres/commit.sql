-- A whole commit as one statement, so that no lock is ever held across a round trip. `steps.py` says what a step's
-- columns mean for each kind.

CREATE TYPE @.step AS (
    kind text, part bytea, rest bytea, slot int, whole bigint, bound bigint, expires float8, other float8,
    stale float8, rank float8, notes bytea, value bytea, number bigint
);

CREATE FUNCTION @.as_numbers(marks bytea) RETURNS SETOF bigint IMMUTABLE LANGUAGE sql AS $$
    SELECT ('x' || encode(substr(marks, at, 8), 'hex'))::bit(64)::bigint
    FROM generate_series(1, length(marks), 8) AS at
$$;

-- Returns where each append starts. A step's `slot` is its partition's place in `locks`.
CREATE FUNCTION @.apply_to_logs(steps @.step[], locks bigint[]) RETURNS bigint[] LANGUAGE plpgsql AS $$
DECLARE
    step @.step;
    head @.logs;
    item @.items;
    unwritten @.items[] := '{}';
    positions bigint[] := '{}';
    counters bigint[] := array_fill(NULL::bigint, ARRAY[cardinality(locks)]);
    issued_before bigint[] := counters;
    gone bigint;
    last bigint;
    this_era bigint := (SELECT era FROM @.eras);
    fenced boolean := EXISTS (SELECT FROM @.fences);
BEGIN
    FOREACH step IN ARRAY steps || NULL::@.step LOOP
        IF step.kind IS NULL OR (step.part, step.rest) IS DISTINCT FROM (head.part, head.rest) THEN
            IF head.size > 0 THEN
                INSERT INTO @.logs VALUES (head.*) ON CONFLICT (part, rest) DO UPDATE
                    SET id = head.id, version = head.version, size = head.size, expires = head.expires, era = head.era,
                        floor = head.floor;
            END IF;
            EXIT WHEN step.kind IS NULL;
            SELECT * INTO head FROM @.visible_logs WHERE part = step.part AND rest = step.rest;
            IF NOT FOUND THEN
                IF fenced THEN -- a hidden log may be in the way
                    WITH hidden AS (DELETE FROM @.logs WHERE part = step.part AND rest = step.rest RETURNING part, id)
                    INSERT INTO @.orphans SELECT * FROM hidden ON CONFLICT (part, log) DO UPDATE SET through = DEFAULT;
                END IF;
                head := (step.part, step.rest, 0, 0, 0, 'infinity', 0, 0);
            END IF;
            head.era := this_era;
            head.version := pg_current_xact_id()::text::bigint;
            IF counters[step.slot] IS NULL THEN
                counters[step.slot] := @.issued(locks[step.slot]);
                issued_before[step.slot] := counters[step.slot];
            END IF;
        END IF;

        IF step.kind = 'item' THEN
            counters[step.slot] := counters[step.slot] + 1;
            head.id := coalesce(nullif(head.id, 0), counters[step.slot]);
            head.size := head.size + 1;
            item := (step.part, head.id, counters[step.slot], step.value);
            unwritten := unwritten || item;
            CONTINUE;
        END IF;

        IF head.size > 0 AND (step.kind != 'append' OR head.expires <= step.other) THEN
            INSERT INTO @.items SELECT * FROM unnest(unwritten);
            unwritten := '{}';
            IF step.kind = 'append' OR (step.kind = 'trim' AND (step.whole = 0 OR step.bound > issued_before[step.slot]))
            THEN
                PERFORM @.delete_items(head, counters[step.slot], head.size);
                head.size := 0;
            ELSIF step.kind = 'trim' THEN
                SELECT count(*), max(position) INTO gone, last FROM @.items
                    WHERE part = head.part AND log = head.id AND position > head.floor AND position <= step.bound;
                IF head.size - gone > step.whole THEN
                    gone := head.size - step.whole;
                    SELECT position INTO last FROM @.items WHERE part = head.part AND log = head.id AND position > head.floor
                        ORDER BY position OFFSET gone - 1 LIMIT 1;
                END IF;
                IF gone > 0 THEN
                    PERFORM @.delete_items(head, last, gone);
                    head.size := head.size - gone;
                    head.floor := last;
                END IF;
            ELSIF step.bound IS NULL OR step.bound <= issued_before[step.slot] THEN
                DELETE FROM @.items WHERE part = head.part AND log = head.id AND position > head.floor
                    AND position = coalesce(
                    step.bound, (SELECT max(position) FROM @.items WHERE part = head.part AND log = head.id));
                GET DIAGNOSTICS gone = ROW_COUNT;
                head.size := head.size - gone;
            END IF;
            IF head.size = 0 THEN
                DELETE FROM @.logs WHERE part = head.part AND rest = head.rest;
                head.id := 0;
                head.floor := 0;
                head.expires := 'infinity';
            END IF;
        END IF;

        IF step.kind = 'append' THEN
            positions := positions || counters[step.slot] + 1;
            IF head.size + step.whole > 0 THEN
                head.expires := coalesce(step.expires, head.expires);
            END IF;
        END IF;
    END LOOP;
    INSERT INTO @.items SELECT * FROM unnest(unwritten);
    UPDATE @.partitions SET issued = counter FROM unnest(locks, counters, issued_before) AS changed (lock, counter, before)
        WHERE counter != before AND id = lock;
    RETURN positions;
END $$;

CREATE FUNCTION @.apply_to_entries(kind_of_run text, steps @.step[]) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    step @.step;
BEGIN
    CASE kind_of_run
    WHEN 'put' THEN
        INSERT INTO @.entries
            SELECT part, rest, whole, expires, other, stale, rank, substr(notes, 8 * bound::int + 1),
                CASE WHEN bound > 0 THEN ARRAY(SELECT @.as_numbers(substr(notes, 1, 8 * bound::int))) END, value,
                (SELECT era FROM @.eras)
            FROM unnest(steps)
        ON CONFLICT (part, rest) DO UPDATE SET version = excluded.version, expires = excluded.expires,
            importance = excluded.importance, stale = excluded.stale, rank = excluded.rank, notes = excluded.notes,
            marks = excluded.marks, value = excluded.value, era = excluded.era;
    WHEN 'delete' THEN
        DELETE FROM @.entries AS e USING unnest(steps) AS s WHERE (e.part, e.rest) = (s.part, s.rest)
            AND (s.whole IS NULL OR e.version = s.whole) AND (s.other IS NULL OR e.expires + e.stale <= s.other);
    WHEN 'sweep log' THEN
        WITH gone AS (
            DELETE FROM @.logs AS l USING unnest(steps) AS s WHERE (l.part, l.rest) = (s.part, s.rest)
                AND l.expires <= s.other RETURNING l.*),
        long AS (INSERT INTO @.orphans SELECT part, id FROM gone WHERE size > 10
            ON CONFLICT (part, log) DO UPDATE SET through = DEFAULT)
        DELETE FROM @.items USING gone WHERE size <= 10 AND items.part = gone.part AND log = gone.id AND position > floor;
    WHEN 'touch' THEN
        UPDATE @.entries AS e SET expires = s.expires FROM unnest(steps) AS s
            WHERE (e.part, e.rest) = (s.part, s.rest) AND e.expires > s.other;
    WHEN 'rerank' THEN
        UPDATE @.entries AS e SET rank = s.rank FROM unnest(steps) AS s
            WHERE (e.part, e.rest) = (s.part, s.rest) AND e.version = s.whole;
    WHEN 'invalidate' THEN
        FOREACH step IN ARRAY steps LOOP
            PERFORM @.invalidate(step.whole, step.part, step.rest);
        END LOOP;
    WHEN 'range' THEN
        FOREACH step IN ARRAY steps LOOP
            PERFORM @.erase_range(step.part, step.rest, step.part, step.value);
        END LOOP;
    WHEN 'partitions' THEN
        FOREACH step IN ARRAY steps LOOP
            PERFORM @.erase_range(step.part, '', step.value, '');
        END LOOP;
    END CASE;
END $$;

-- The planner's settings keep plans that were made while the tables were empty from scanning them when they are not.
CREATE FUNCTION @.apply_commit(
    known_format int, me bigint, commit_number bigint, my_ring bytea, noted bigint,
    horizon bigint, age bigint, lineage bytea, heeded bytea, erasing bytea[], locks bigint[], wide boolean,
    seen text, seen_epoch text, guards bytea, guarded bigint[], claim float8, expectations int, run_ends int[],
    kinds text[], parts bytea[], rests bytea[], slots int[], wholes bigint[], bounds bigint[], expiries float8[],
    others float8[], stales float8[], ranks float8[], note_lists bytea[], starts int[], lengths int[],
    stored_values bytea,
    changed bigint[], record_writers bigint[], record_starts int[], mark_lengths int[], record_lengths int[],
    records bytea,
    OUT verdict int, OUT numbers bigint[], OUT behind boolean, OUT erased boolean)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off SET jit = off
SET plan_cache_mode = force_generic_plan SET lock_timeout = '8s' AS $$
DECLARE
    steps @.step[] := ARRAY(
        SELECT (a, b, c, d, e, f, g, h, i, j, k, substr(stored_values, start, length), number)::@.step
        FROM unnest(kinds, parts, rests, slots, wholes, bounds, expiries, others, stales, ranks, note_lists, starts,
            lengths) WITH ORDINALITY AS given (a, b, c, d, e, f, g, h, i, j, k, start, length, number));
    earlier @.writers;
    done int := expectations;
    run_end int;
BEGIN
    PERFORM @.on_primary();
    PERFORM @.check_format(known_format);
    numbers := '{}';
    behind := false;
    erased := false;
    IF current_setting('transaction_isolation') != 'read committed' THEN
        RAISE 'its role needs default_transaction_isolation = ''read committed''';
    END IF;
    -- Every commit is synced: a crash of the server could otherwise undo one without this writer's knowing.
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    PERFORM pg_advisory_xact_lock(me # '@.meta'::regclass::oid::bigint); -- against a delayed copy of a commit
    SELECT * INTO earlier FROM @.writers WHERE id = me ORDER BY page DESC LIMIT 1;
    IF NOT FOUND THEN
        INSERT INTO @.writers (id) VALUES (me) RETURNING * INTO earlier;
    END IF;
    IF earlier.applied >= commit_number THEN
        verdict := 0;
        numbers := earlier.positions;
        UPDATE @.writers SET seen = now() WHERE (id, page) = (me, earlier.page); -- so that it waits for a synchronous standby
        RETURN;
    END IF;
    PERFORM @.lock_partitions(locks, wide);

    IF expectations > 0 THEN
        IF EXISTS (SELECT FROM unnest(steps[:expectations]) AS s JOIN @.partitions ON id = locks[s.slot]
                   WHERE claimant NOT IN (0, me) AND claimed_until > clock_timestamp()) THEN
            verdict := 2;
            RETURN;
        END IF;
        UPDATE @.partitions SET claimant = 0 WHERE id = ANY (locks) AND claimant = me;
        numbers := ARRAY(
            SELECT s.number - 1 FROM unnest(steps[:expectations]) AS s
                LEFT JOIN LATERAL (SELECT version, expires FROM @.visible_entries
                    WHERE s.kind = 'expect' AND part = s.part AND rest = s.rest LIMIT 1) AS e ON true
                LEFT JOIN LATERAL (SELECT version FROM @.visible_logs
                    WHERE s.kind = 'expect log' AND part = s.part AND rest = s.rest LIMIT 1) AS l ON true
            WHERE (coalesce(e.version, l.version), e.expires) IS DISTINCT FROM (s.whole, s.expires));
    END IF;
    IF guards != '' THEN
        behind := NOT @.reaches(seen::pg_snapshot, seen_epoch) OR EXISTS (
            SELECT substr(f.marks, at, 8) FROM @.unseen_in(guarded, seen::pg_snapshot, me) AS f,
                generate_series(1, length(f.marks), 8) AS at
            INTERSECT SELECT substr(guards, at, 8) FROM generate_series(1, length(guards), 8) AS at);
    END IF;
    -- An erasure holds the locks of what it covers, so it has either committed by now or comes after us.
    erased := lineage != '' AND EXISTS (
        SELECT FROM unnest((@.erasure_marks(me, horizon, age, lineage)).marks) AS mark WHERE position(mark IN heeded) = 0);
    -- A refusal is for good, or a delayed copy of this commit could apply beside its successor.
    IF numbers != '{}' OR behind OR erased OR earlier.refused >= commit_number THEN
        UPDATE @.writers SET refused = greatest(refused, commit_number), seen = now()
            WHERE (id, page) = (me, earlier.page);
        UPDATE @.partitions SET claimant = me, claimed_until = clock_timestamp() + make_interval(secs => claim)
            WHERE claim > 0 AND id = ANY (ARRAY(SELECT locks[slot] FROM unnest(steps[:expectations])));
        PERFORM set_config('synchronous_commit', 'off', true);
        verdict := 1;
        RETURN;
    END IF;
    IF me = ANY (record_writers) AND noted != (SELECT generation FROM @.meta) THEN
        verdict := 3;
        RETURN;
    END IF;

    FOREACH run_end IN ARRAY run_ends LOOP
        IF (steps[run_end]).kind IN ('append', 'item', 'trim', 'remove') THEN
            numbers := numbers || @.apply_to_logs(steps[done + 1 : run_end], locks);
        ELSE
            PERFORM @.apply_to_entries((steps[run_end]).kind, steps[done + 1 : run_end]);
        END IF;
        done := run_end;
    END LOOP;
    IF erasing != '{}' THEN
        INSERT INTO @.erasures SELECT @.microseconds(), unnest(erasing), me ON CONFLICT DO NOTHING;
    END IF;
    INSERT INTO @.feed (partition, writer, marks, changes)
        SELECT p, w, substr(records, start, marks), substr(records, start + marks, length)
        FROM unnest(changed, record_writers, record_starts, mark_lengths, record_lengths) AS r (p, w, start, marks, length);
    INSERT INTO @.inbox SELECT reader, pg_current_xact_id(), p, w FROM unnest(changed, record_writers) AS r (p, w),
        LATERAL (SELECT reader FROM @.follows WHERE partition = p AND reader != w OFFSET 0) AS followers;
    UPDATE @.writers SET applied = commit_number, positions = numbers, ring = my_ring, seen = now(), page = commit_number / 64
        WHERE (id, page) = (me, earlier.page);
    verdict := 0;
END $$;

-- A server commits a statement only at the message that follows it, and no timeout ends its wait for that. So a client
-- that fell silent just then would keep its locks for good, if this did not commit by itself.
CREATE PROCEDURE @.commit_at_once(
    known_format int, me bigint, commit_number bigint, my_ring bytea, noted bigint,
    horizon bigint, age bigint, lineage bytea, heeded bytea, erasing bytea[], locks bigint[], wide boolean,
    seen text, seen_epoch text, guards bytea, guarded bigint[], claim float8, expectations int, run_ends int[],
    kinds text[], parts bytea[], rests bytea[], slots int[], wholes bigint[], bounds bigint[], expiries float8[],
    others float8[], stales float8[], ranks float8[], note_lists bytea[], starts int[], lengths int[],
    stored_values bytea,
    changed bigint[], record_writers bigint[], record_starts int[], mark_lengths int[], record_lengths int[],
    records bytea, in_transaction boolean,
    INOUT verdict int, INOUT numbers text[], INOUT behind boolean, INOUT erased boolean, INOUT server text)
LANGUAGE plpgsql AS $$
BEGIN
    SELECT *, @.this_server() INTO verdict, numbers, behind, erased, server FROM @.apply_commit(
        known_format, me, commit_number, my_ring, noted, horizon, age, lineage, heeded, erasing, locks, wide, seen,
        seen_epoch, guards, guarded, claim, expectations, run_ends, kinds, parts, rests, slots, wholes, bounds, expiries,
        others, stales, ranks, note_lists, starts, lengths, stored_values, changed, record_writers, record_starts,
        mark_lengths, record_lengths, records);
    IF NOT in_transaction THEN
        COMMIT;
    END IF;
END $$;

CREATE FUNCTION @.rewrite_values(
    locks bigint[], parts bytea[], rests bytea[], positions bigint[], olds bytea[], news bytea[])
RETURNS void LANGUAGE plpgsql SET enable_seqscan = off SET enable_hashjoin = off SET enable_mergejoin = off
SET jit = off AS $$
BEGIN
    PERFORM @.lock_partitions(locks, false);
    UPDATE @.entries SET value = after FROM unnest(parts, rests, positions, olds, news) AS given (p, r, at, before, after)
        WHERE at IS NULL AND part = p AND rest = r AND value = before;
    UPDATE @.items SET value = after FROM unnest(parts, rests, positions, olds, news) AS given (p, r, at, before, after)
        WHERE part = p AND log = (SELECT id FROM @.logs WHERE part = p AND rest = r) AND position = at AND value = before;
END $$;

-- With every partition's lock, so that no commit that saw the old record is still under way.
CREATE FUNCTION @.swap_keys(before bytea, after bytea) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @.meta WHERE keys = before FOR UPDATE;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    PERFORM @.lock_partitions('{}', true);
    UPDATE @.meta SET keys = after, generation = generation + 1;
    RETURN true;
END $$;
