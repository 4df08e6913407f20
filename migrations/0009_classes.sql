-- Classes inside a tenant. A pool without them writes nothing here.
-- Runs and rules keep their keys, and hold a class inside them: see internal/store/postgres/classes.go.

ALTER TABLE weir.dead_letters ADD class text COLLATE "C" NOT NULL DEFAULT '';
-- Like a new kind of order, one for a class is hidden from the first release, which would apply it to the whole tenant.
ALTER TABLE weir.orders ADD class text NOT NULL DEFAULT '',
    ADD CONSTRAINT orders_of_classes_are_hidden CHECK (class = '' OR answer IS NOT NULL);

-- Like weir.tenants, whose rows speak for all classes together.
-- The reference lets a release that does not know this table delete a pool whole.
CREATE TABLE weir.classes (
    pool          text COLLATE "C" CONSTRAINT classes_are_of_a_pool REFERENCES weir.pools ON DELETE CASCADE,
    tenant        text COLLATE "C",
    class         text COLLATE "C",
    shard         integer NOT NULL,
    updated_at    timestamptz NOT NULL,
    keep_until    timestamptz,
    backlog       bigint NOT NULL,
    held          bigint NOT NULL,
    cost          bigint NOT NULL,
    oldest        timestamptz,
    not_before    timestamptz,
    drain_at      timestamptz,
    rate          double precision NOT NULL,
    throttle      double precision NOT NULL,
    counters      weir.counters NOT NULL,
    waiting_on    text NOT NULL,
    failing_since timestamptz,
    last_status   integer NOT NULL,
    blocker       bytea,
    last_error_at timestamptz,
    last_error    bytea,
    limiter       bytea,
    state         bytea,
    PRIMARY KEY (pool, tenant, class),
    CONSTRAINT classes_have_a_shard CHECK (shard >= 0)
) WITH (fillfactor = 40, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 1,
        toast.autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_cost_delay = 1);
CREATE INDEX classes_by_shard ON weir.classes (pool, shard) WHERE shard >= 0;

-- Workers with a role of their own may do here what they may do to the tenants.
DO $$
DECLARE
    v_grant record;
BEGIN
    FOR v_grant IN
        SELECT a.privilege_type, a.grantee::regrole FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'weir.tenants'::regclass AND a.grantee <> 0
    LOOP
        EXECUTE format('GRANT %s ON weir.classes TO %s', v_grant.privilege_type, v_grant.grantee);
    END LOOP;
END $$;

-- Parts of a commit.

CREATE FUNCTION weir.put_classes(
    p_pool text, p_clock timestamptz, p_add bigint[],
    p_tenant text[], p_class text[], p_shard integer[], p_limiter bytea[], p_state bytea[], p_keep_until timestamptz[],
    p_backlog bigint[], p_held bigint[], p_cost bigint[], p_oldest timestamptz[], p_waiting_on text[],
    p_not_before timestamptz[], p_rate float8[], p_throttle float8[], p_drain_at timestamptz[],
    p_last_error bytea[], p_last_error_at timestamptz[], p_since timestamptz[], p_status integer[], p_blocker bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO weir.classes AS c (
        pool, updated_at, counters, tenant, class, shard, limiter, state, keep_until, backlog, held, cost, oldest,
        waiting_on, not_before, rate, throttle, drain_at, last_error, last_error_at, failing_since, last_status, blocker)
    SELECT p_pool, p_clock, weir.nth(p_add, n), tenant, class, shard, limiter, state, keep_until, backlog, held, cost, oldest,
        waiting_on, not_before, rate, throttle, drain_at, last_error, last_error_at, since, status, blocker
    FROM unnest(p_tenant, p_class, p_shard, p_limiter, p_state, p_keep_until, p_backlog, p_held, p_cost, p_oldest,
        p_waiting_on, p_not_before, p_rate, p_throttle, p_drain_at, p_last_error, p_last_error_at, p_since, p_status, p_blocker)
        WITH ORDINALITY u (tenant, class, shard, limiter, state, keep_until, backlog, held, cost, oldest,
        waiting_on, not_before, rate, throttle, drain_at, last_error, last_error_at, since, status, blocker, n)
    ON CONFLICT (pool, tenant, class) DO UPDATE SET
        updated_at = excluded.updated_at, shard = excluded.shard, limiter = excluded.limiter, state = excluded.state,
        keep_until = excluded.keep_until, backlog = excluded.backlog, held = excluded.held, cost = excluded.cost,
        oldest = excluded.oldest, waiting_on = excluded.waiting_on, not_before = excluded.not_before,
        rate = excluded.rate, throttle = excluded.throttle, drain_at = excluded.drain_at,
        failing_since = excluded.failing_since, last_status = excluded.last_status, blocker = excluded.blocker,
        counters = weir.plus(c.counters, excluded.counters),
        last_error = coalesce(excluded.last_error, c.last_error),
        last_error_at = CASE WHEN excluded.last_error IS NULL THEN c.last_error_at ELSE excluded.last_error_at END;
    RETURN true;
END $$;

CREATE FUNCTION weir.add_class_dead_letters(
    p_pool text, p_tenant text[], p_at timestamptz[], p_attempts bigint[], p_reason bytea[], p_folded bytea[], p_message bytea[],
    p_class text[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO weir.dead_letters (pool, tenant, class, at, attempts, reason, folded, message)
    SELECT p_pool, tenant, class, at, attempts, reason, folded, coalesce(message, '')
    FROM unnest(p_tenant, p_class, p_at, p_attempts, p_reason, p_folded, p_message)
        WITH ORDINALITY u (tenant, class, at, attempts, reason, folded, message, n)
    ORDER BY n;
    RETURN true;
END $$;
