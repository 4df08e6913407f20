-- The parts of a commit. A worker calls those it needs from one statement, so the server has the
-- whole commit before it takes a lock: no time-out covers a client that stalls in the middle of
-- a pipeline. Each part returns whether to go on. Arrays of one call run in parallel.
--
-- A lookup by an array of keys is a LATERAL subquery with OFFSET 0, which the planner cannot turn
-- into a scan of the pool's rows.

CREATE FUNCTION weir.plus(a weir.counters, b weir.counters) RETURNS weir.counters LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(a.received + b.received, a.delivered + b.delivered, a.deferred + b.deferred, a.dead + b.dead,
        a.dropped + b.dropped, a.lost + b.lost, a.retried + b.retried, a.repeats + b.repeats,
        a.shadowed + b.shadowed, a.cost + b.cost)::weir.counters
$$;

-- Reads the nth set of counters, from 1, of an array that holds ten numbers for each.
CREATE FUNCTION weir.nth(a bigint[], n bigint) RETURNS weir.counters LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(a[n*10 - 9], a[n*10 - 8], a[n*10 - 7], a[n*10 - 6], a[n*10 - 5],
        a[n*10 - 4], a[n*10 - 3], a[n*10 - 2], a[n*10 - 1], a[n*10])::weir.counters
$$;

CREATE FUNCTION weir.had_traffic(c weir.counters) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT c <> '(0,0,0,0,0,0,0,0,0,0)'::weir.counters
$$;

-- Locks the fence. It returns false for a commit that was applied before.
CREATE FUNCTION weir.renew(p_pool text, p_worker bigint, p_number bigint, p_status json)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE weir.workers SET beat = beat + 1, seen_at = clock_timestamp(), last_commit = p_number, status = p_status
    WHERE id = p_worker AND pool = p_pool AND last_commit < p_number;
    IF FOUND THEN
        RETURN true;
    END IF;
    UPDATE weir.workers SET beat = beat + 1, seen_at = clock_timestamp() WHERE id = p_worker AND pool = p_pool;
    IF NOT FOUND THEN
        RAISE 'session % has ended', p_worker USING ERRCODE = 'WR001';
    END IF;
    RETURN false;
END $$;

CREATE FUNCTION weir.put_shards(p_pool text, p_worker bigint, p_shard integer[], p_summary json[], p_state bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_stored integer;
BEGIN
    UPDATE weir.shards
    SET summary = p_summary[array_position(p_shard, shard)], state = p_state[array_position(p_shard, shard)]
    WHERE pool = p_pool AND shard = ANY (p_shard) AND shard >= 0 AND owner = p_worker;
    GET DIAGNOSTICS v_stored = ROW_COUNT;
    IF v_stored < cardinality(p_shard) THEN
        RAISE 'session % does not own all of shards %', p_worker, p_shard USING ERRCODE = 'WR001';
    END IF;
    RETURN true;
END $$;

CREATE FUNCTION weir.count_shards(p_pool text, p_minute timestamptz, p_shard integer[], p_add bigint[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO weir.shard_totals AS t (pool, shard, counters)
    SELECT p_pool, shard, weir.nth(p_add, n) FROM unnest(p_shard) WITH ORDINALITY u (shard, n)
    ON CONFLICT (pool, shard) DO UPDATE SET counters = weir.plus(t.counters, excluded.counters);

    INSERT INTO weir.shard_minutes AS m (pool, minute, shard, counters)
    SELECT p_pool, p_minute, shard, weir.nth(p_add, n) FROM unnest(p_shard) WITH ORDINALITY u (shard, n)
    ON CONFLICT (pool, minute, shard) DO UPDATE SET counters = weir.plus(m.counters, excluded.counters);
    RETURN true;
END $$;

CREATE FUNCTION weir.put_tenants(
    p_pool text, p_clock timestamptz, p_minute timestamptz, p_add bigint[],
    p_tenant text[], p_folded text[], p_shard integer[], p_limiter bytea[], p_state bytea[], p_keep_until timestamptz[],
    p_backlog bigint[], p_held bigint[], p_cost bigint[], p_oldest timestamptz[], p_waiting_on text[],
    p_not_before timestamptz[], p_rate float8[], p_throttle float8[], p_drain_at timestamptz[],
    p_last_error bytea[], p_last_error_at timestamptz[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO weir.tenant_minutes AS m (pool, tenant, minute, counters)
    SELECT p_pool, u.tenant, t.minute, t.minute_counters
    FROM unnest(p_tenant) u (tenant), LATERAL (
        SELECT minute, minute_counters FROM weir.tenants
        WHERE pool = p_pool AND tenant = u.tenant AND minute <> p_minute OFFSET 0) t
    WHERE weir.had_traffic(t.minute_counters)
    ON CONFLICT (pool, tenant, minute) DO UPDATE SET counters = weir.plus(m.counters, excluded.counters);

    INSERT INTO weir.tenants AS t (
        pool, updated_at, minute, minute_counters, counters, tenant, folded, shard, limiter, state, keep_until,
        backlog, held, cost, oldest, waiting_on, not_before, rate, throttle, drain_at, last_error, last_error_at)
    SELECT p_pool, p_clock, p_minute, weir.nth(p_add, n), weir.nth(p_add, n), tenant, nullif(folded, tenant), shard,
        limiter, state, keep_until, backlog, held, cost, oldest, waiting_on, not_before, rate, throttle, drain_at,
        last_error, last_error_at
    FROM unnest(p_tenant, p_folded, p_shard, p_limiter, p_state, p_keep_until, p_backlog, p_held, p_cost, p_oldest,
        p_waiting_on, p_not_before, p_rate, p_throttle, p_drain_at, p_last_error, p_last_error_at)
        WITH ORDINALITY u (tenant, folded, shard, limiter, state, keep_until, backlog, held, cost, oldest,
        waiting_on, not_before, rate, throttle, drain_at, last_error, last_error_at, n)
    ON CONFLICT (pool, tenant) DO UPDATE SET
        updated_at = excluded.updated_at, shard = excluded.shard, limiter = excluded.limiter, state = excluded.state,
        keep_until = excluded.keep_until, backlog = excluded.backlog, held = excluded.held, cost = excluded.cost,
        oldest = excluded.oldest, waiting_on = excluded.waiting_on, not_before = excluded.not_before,
        rate = excluded.rate, throttle = excluded.throttle, drain_at = excluded.drain_at,
        counters = weir.plus(t.counters, excluded.counters),
        minute = excluded.minute,
        minute_counters = CASE WHEN t.minute = excluded.minute
            THEN weir.plus(t.minute_counters, excluded.counters) ELSE excluded.counters END,
        last_error = coalesce(excluded.last_error, t.last_error),
        last_error_at = CASE WHEN excluded.last_error IS NULL THEN t.last_error_at ELSE excluded.last_error_at END;
    RETURN true;
END $$;

CREATE FUNCTION weir.edit_journals(p_pool text, p_shard integer[], p_delete_before bigint[], p_number bigint[], p_entries bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(p_shard) LOOP
        DELETE FROM weir.journal WHERE pool = p_pool AND shard = p_shard[i] AND number < p_delete_before[i];
    END LOOP;
    INSERT INTO weir.journal (pool, shard, number, entries)
    SELECT p_pool, u.* FROM unnest(p_shard, p_number, p_entries) u (shard, number, entries) WHERE entries IS NOT NULL;
    RETURN true;
END $$;

-- Only the owner writes a tenant's runs, so none moves meanwhile.
CREATE FUNCTION weir.delete_runs(p_pool text, p_tenant text[], p_first bigint[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM weir.runs WHERE ctid = ANY (ARRAY(
        SELECT r.ctid FROM unnest(p_tenant, p_first) u (tenant, first), LATERAL (
            SELECT ctid FROM weir.runs
            WHERE pool = p_pool AND tenant = u.tenant AND first = u.first OFFSET 0) r));
    RETURN true;
END $$;

CREATE FUNCTION weir.put_runs(
    p_pool text, p_tenant text[], p_first bigint[], p_low bigint[], p_shard integer[], p_count integer[], p_entries bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO weir.runs (pool, tenant, first, low, shard, count, entries)
    SELECT p_pool, u.* FROM unnest(p_tenant, p_first, p_low, p_shard, p_count, p_entries) u
    ON CONFLICT (pool, tenant, first) DO UPDATE
    SET low = excluded.low, shard = excluded.shard, count = excluded.count, entries = excluded.entries;
    RETURN true;
END $$;

CREATE FUNCTION weir.add_dead_letters(
    p_pool text, p_tenant text[], p_at timestamptz[], p_attempts bigint[], p_reason bytea[], p_folded bytea[], p_message bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO weir.dead_letters (pool, tenant, at, attempts, reason, folded, message)
    SELECT p_pool, tenant, at, attempts, reason, folded, coalesce(message, '')
    FROM unnest(p_tenant, p_at, p_attempts, p_reason, p_folded, p_message)
        WITH ORDINALITY u (tenant, at, attempts, reason, folded, message, n)
    ORDER BY n;
    RETURN true;
END $$;

CREATE FUNCTION weir.free_blobs(p_pool text, p_id bytea[]) RETURNS boolean LANGUAGE plpgsql AS $$
DECLARE
    v_id bytea;
BEGIN
    FOREACH v_id IN ARRAY p_id LOOP
        UPDATE weir.blobs SET data = NULL, freed_at = clock_timestamp()
        WHERE pool = p_pool AND id = v_id AND data IS NOT NULL;
    END LOOP;
    RETURN true;
END $$;

CREATE FUNCTION weir.answer_orders(p_pool text, p_order bigint[], p_count bigint[], p_messages bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(p_order) LOOP
        UPDATE weir.orders SET answer = p_count[i], messages = p_messages[i]
        WHERE pool = p_pool AND id = p_order[i] AND answer IS NULL;
    END LOOP;
    RETURN true;
END $$;

-- Ends the transactions that have kept those sessions locked for a whole TTL. A batch that is cut
-- off between two of its messages counts as neither idle nor running, so no time-out ends it.
CREATE FUNCTION weir.end_stalled(p_pool text, p_worker bigint[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_terminate_backend(a.pid) FROM weir.workers w JOIN pg_stat_activity a ON a.backend_xid = w.xmax
    WHERE w.pool = p_pool AND w.id = ANY (p_worker) AND a.datname = current_database() AND a.usename = session_user
        AND a.wait_event_type = 'Client' AND a.xact_start < clock_timestamp() - w.ttl;
EXCEPTION WHEN insufficient_privilege THEN
    RAISE WARNING 'cannot end a stalled transaction of Weir''s: %', SQLERRM;
END $$;

-- Deleting a session frees its leases, through shards_owner_is_a_session.
CREATE FUNCTION weir.move_leases(
    p_pool text, p_worker bigint, p_release integer[], p_evict bigint[], p_beat bigint[], p_acquire integer[], p_leave boolean)
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE weir.shards SET owner = NULL WHERE pool = p_pool AND shard = ANY (p_release) AND owner = p_worker;

    DELETE FROM weir.workers WHERE id = ANY (ARRAY(
        SELECT w.id FROM weir.workers w JOIN unnest(p_evict, p_beat) u (id, beat) USING (id, beat)
        WHERE w.pool = p_pool AND w.id <> p_worker FOR UPDATE OF w SKIP LOCKED));
    IF cardinality(p_evict) > 0 THEN
        PERFORM weir.end_stalled(p_pool, p_evict);
    END IF;

    UPDATE weir.shards SET owner = p_worker, epoch = epoch + 1 WHERE pool = p_pool AND shard = ANY (ARRAY(
        SELECT shard FROM weir.shards
        WHERE pool = p_pool AND shard = ANY (p_acquire) AND owner IS NULL FOR UPDATE SKIP LOCKED));

    IF p_leave THEN
        DELETE FROM weir.workers WHERE id = p_worker;
    END IF;
    RETURN true;
END $$;
