-- How long tenants' messages waited, and the history of the pool's lag.

-- One byte for each of the latest deliveries: see internal/store/waits.go.
ALTER TABLE weir.tenants ADD waits bytea;

-- The reference lets a release that does not know this table delete a pool whole.
CREATE TABLE weir.lag (
    pool          text COLLATE "C" CONSTRAINT lag_is_of_a_pool REFERENCES weir.pools ON DELETE CASCADE,
    at            timestamptz,
    source        bigint NOT NULL,
    inbox_records bigint NOT NULL,
    ready_tenants bigint NOT NULL,
    PRIMARY KEY (pool, at)
) WITH (autovacuum_vacuum_scale_factor = 0.02);

-- Workers with a role of their own may do here what they may do to the minutes.
DO $$
DECLARE
    v_grant record;
BEGIN
    FOR v_grant IN
        SELECT a.privilege_type, a.grantee::regrole FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'weir.tenant_minutes'::regclass AND a.grantee <> 0
    LOOP
        EXECUTE format('GRANT %s ON weir.lag TO %s', v_grant.privilege_type, v_grant.grantee);
    END LOOP;
END $$;

CREATE FUNCTION weir.last_bytes(b bytea, n integer) RETURNS bytea LANGUAGE sql IMMUTABLE AS $$
    SELECT substring(b FROM greatest(length(b) - n, 0) + 1)
$$;

-- A part of a commit, in place of put_tenants. A second statement would write each row twice.
CREATE FUNCTION weir.put_tenants_and_waits(
    p_pool text, p_clock timestamptz, p_minute timestamptz, p_add bigint[],
    p_tenant text[], p_folded text[], p_shard integer[], p_limiter bytea[], p_state bytea[], p_keep_until timestamptz[],
    p_backlog bigint[], p_held bigint[], p_cost bigint[], p_oldest timestamptz[], p_waiting_on text[],
    p_not_before timestamptz[], p_rate float8[], p_throttle float8[], p_drain_at timestamptz[],
    p_last_error bytea[], p_last_error_at timestamptz[], p_waits bytea[], p_max_waits integer)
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
        backlog, held, cost, oldest, waiting_on, not_before, rate, throttle, drain_at, last_error, last_error_at, waits)
    SELECT p_pool, p_clock, p_minute, weir.nth(p_add, n), weir.nth(p_add, n), tenant, nullif(folded, tenant), shard,
        limiter, state, keep_until, backlog, held, cost, oldest, waiting_on, not_before, rate, throttle, drain_at,
        last_error, last_error_at, waits
    FROM unnest(p_tenant, p_folded, p_shard, p_limiter, p_state, p_keep_until, p_backlog, p_held, p_cost, p_oldest,
        p_waiting_on, p_not_before, p_rate, p_throttle, p_drain_at, p_last_error, p_last_error_at, p_waits)
        WITH ORDINALITY u (tenant, folded, shard, limiter, state, keep_until, backlog, held, cost, oldest,
        waiting_on, not_before, rate, throttle, drain_at, last_error, last_error_at, waits, n)
    ON CONFLICT (pool, tenant) DO UPDATE SET
        updated_at = excluded.updated_at, shard = excluded.shard, limiter = excluded.limiter, state = excluded.state,
        keep_until = excluded.keep_until, backlog = excluded.backlog, held = excluded.held, cost = excluded.cost,
        oldest = excluded.oldest, waiting_on = excluded.waiting_on, not_before = excluded.not_before,
        rate = excluded.rate, throttle = excluded.throttle, drain_at = excluded.drain_at,
        counters = weir.plus(t.counters, excluded.counters),
        minute = excluded.minute,
        minute_counters = CASE WHEN t.minute = excluded.minute
            THEN weir.plus(t.minute_counters, excluded.counters) ELSE excluded.counters END,
        waits = weir.last_bytes(coalesce(t.waits || excluded.waits, t.waits, excluded.waits), p_max_waits),
        last_error = coalesce(excluded.last_error, t.last_error),
        last_error_at = CASE WHEN excluded.last_error IS NULL THEN t.last_error_at ELSE excluded.last_error_at END;
    RETURN true;
END $$;
