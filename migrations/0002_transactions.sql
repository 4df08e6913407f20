-- Settings that last for one transaction, since a session's would not survive PgBouncer, and the view.

-- Makes the transaction durable, and ends it if its client stalls between statements.
CREATE FUNCTION weir.begin_write(p_idle interval) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('idle_in_transaction_session_timeout', ceil(extract(epoch FROM p_idle) * 1000)::text, true);
    IF current_setting('synchronous_commit') NOT IN ('on', 'remote_apply') THEN
        SET LOCAL synchronous_commit = on;
    END IF;
END $$;

-- Makes plans follow indexes, whatever the statistics say of a table's size.
CREATE FUNCTION weir.use_indexes() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    SET LOCAL enable_seqscan = off;
    SET LOCAL enable_bitmapscan = off;
    SET LOCAL enable_sort = off;
    SET LOCAL jit = off;
END $$;

-- Starts a worker's transaction, and takes no lock. A stalled one ends before those that wait for
-- it give up, and everything ends within the TTL. WR001 means that the worker is fenced.
CREATE FUNCTION weir.begin_tick(p_pool text, p_worker bigint) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_ttl interval;
BEGIN
    SELECT greatest(ttl, '1 second') INTO v_ttl FROM weir.workers WHERE id = p_worker AND pool = p_pool;
    IF NOT FOUND THEN
        RAISE 'session % has ended', p_worker USING ERRCODE = 'WR001';
    END IF;
    PERFORM weir.begin_write(v_ttl * 0.4), weir.use_indexes(),
        set_config('lock_timeout', ceil(extract(epoch FROM v_ttl) * 600)::text, true),
        set_config('statement_timeout', ceil(extract(epoch FROM v_ttl) * 800)::text, true),
        set_config('plan_cache_mode', 'force_generic_plan', true);
END $$;

CREATE FUNCTION weir.view(p_pool text) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT json_build_object(
        'version', (SELECT version FROM weir.versions WHERE pool = p_pool),
        'workers', (SELECT json_agg(w) FROM (
            SELECT id, info, status, beat, seen_at FROM weir.workers WHERE pool = p_pool ORDER BY id) w),
        'leases', (SELECT json_agg(s) FROM (
            SELECT owner, epoch, summary FROM weir.shards WHERE pool = p_pool ORDER BY shard) s),
        'now', clock_timestamp()));
END $$;
