-- Every row belongs to a pool. Names compare bytewise. Bytes that others chose are bytea, or json
-- (which, unlike jsonb, takes an escaped NUL). The pool's definition holds the format version.
--
-- Several indexes have a predicate that every row meets. It hides them from queries that do not
-- repeat it: on an empty table the planner cannot tell them from the primary key, and it keeps
-- its choice while the table grows.

CREATE TYPE weir.counters AS (
    received bigint, delivered bigint, deferred bigint, dead bigint, dropped bigint,
    lost bigint, retried bigint, repeats bigint, shadowed bigint, cost bigint
);

CREATE TABLE weir.pools (
    pool         text COLLATE "C" PRIMARY KEY,
    definition   jsonb NOT NULL,
    generation   bigint NOT NULL DEFAULT 0,
    -- Minutes before this are past their retention, even those still in a tenant's row.
    minutes_from timestamptz NOT NULL DEFAULT '-infinity',
    CONSTRAINT pools_have_shards CHECK ((definition ->> 'shards')::integer >= 1)
);

-- Operators lock this row first, so versions and serials become visible in order. Commits only read it.
CREATE TABLE weir.versions (
    pool        text COLLATE "C" PRIMARY KEY,
    version     bigint NOT NULL DEFAULT 0,
    last_serial bigint NOT NULL DEFAULT 0
);

-- A row is a session, and the fence of its commits.
CREATE TABLE weir.workers (
    id          bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    pool        text COLLATE "C" NOT NULL,
    info        json NOT NULL,
    ttl         interval NOT NULL,
    status      json NOT NULL DEFAULT '{}',
    beat        bigint NOT NULL DEFAULT 0,
    seen_at     timestamptz NOT NULL DEFAULT clock_timestamp(),
    last_commit bigint NOT NULL DEFAULT 0
) WITH (fillfactor = 20, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 200);

-- Shard -1 is the lead's lease.
CREATE TABLE weir.shards (
    pool    text COLLATE "C",
    shard   integer,
    owner   bigint CONSTRAINT shards_owner_is_a_session REFERENCES weir.workers ON DELETE SET NULL,
    epoch   bigint NOT NULL DEFAULT 0,
    summary json NOT NULL DEFAULT '{}',
    state   bytea,
    PRIMARY KEY (pool, shard),
    CONSTRAINT shards_start_at_the_lead CHECK (shard >= -1)
) WITH (fillfactor = 20, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 200,
        toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 200);

-- The pool's counters are kept by shard so that workers share no row. They outlive a removed shard.
CREATE TABLE weir.shard_totals (
    pool     text COLLATE "C",
    shard    integer,
    counters weir.counters NOT NULL,
    PRIMARY KEY (pool, shard)
) WITH (fillfactor = 20, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 200);

CREATE TABLE weir.shard_minutes (
    pool     text COLLATE "C",
    minute   timestamptz,
    shard    integer,
    counters weir.counters NOT NULL,
    PRIMARY KEY (pool, minute, shard)
) WITH (fillfactor = 45, autovacuum_vacuum_scale_factor = 0.02);

-- One commit may rewrite every row of a page. With over half of it free, and no index on a column
-- that changes, the new versions stay on the page and no index is touched.
CREATE TABLE weir.tenants (
    pool            text COLLATE "C",
    tenant          text COLLATE "C",
    -- The name without case, where that differs.
    folded          text COLLATE "C",
    shard           integer NOT NULL,
    updated_at      timestamptz NOT NULL,
    keep_until      timestamptz,
    backlog         bigint NOT NULL,
    held            bigint NOT NULL,
    cost            bigint NOT NULL,
    oldest          timestamptz,
    not_before      timestamptz,
    drain_at        timestamptz,
    rate            double precision NOT NULL,
    throttle        double precision NOT NULL,
    -- The latest minute stays here until a commit of another minute moves it to tenant_minutes.
    minute          timestamptz NOT NULL,
    minute_counters weir.counters NOT NULL,
    counters        weir.counters NOT NULL,
    waiting_on      text NOT NULL,
    last_error_at   timestamptz,
    last_error      bytea,
    limiter         bytea,
    state           bytea,
    PRIMARY KEY (pool, tenant),
    CONSTRAINT tenants_have_a_shard CHECK (shard >= 0)
) WITH (fillfactor = 40, autovacuum_vacuum_scale_factor = 0.02, autovacuum_vacuum_cost_delay = 1,
        toast.autovacuum_vacuum_scale_factor = 0.02, toast.autovacuum_vacuum_cost_delay = 1);
CREATE INDEX tenants_by_shard ON weir.tenants (pool, shard) WHERE shard >= 0;

CREATE TABLE weir.tenant_minutes (
    pool     text COLLATE "C",
    tenant   text COLLATE "C",
    minute   timestamptz,
    counters weir.counters NOT NULL,
    PRIMARY KEY (pool, tenant, minute)
) WITH (autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX tenant_minutes_by_time ON weir.tenant_minutes (pool, minute) WHERE isfinite(minute);

-- What the rows of a shard's tenants have yet to be given. Its owner alone reads it.
CREATE TABLE weir.journal (
    pool    text COLLATE "C",
    shard   integer,
    number  bigint,
    entries bytea NOT NULL,
    PRIMARY KEY (pool, shard, number)
) WITH (autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 200,
        toast.autovacuum_vacuum_scale_factor = 0, toast.autovacuum_vacuum_threshold = 200);
-- A page is soon deleted, and seldom read: compressing it would cost more than writing it.
ALTER TABLE weir.journal ALTER entries SET STORAGE EXTERNAL;

-- The backlog index.
CREATE TABLE weir.runs (
    pool    text COLLATE "C",
    tenant  text COLLATE "C",
    first   bigint,
    low     bigint NOT NULL,
    shard   integer NOT NULL,
    count   integer NOT NULL,
    entries bytea,
    PRIMARY KEY (pool, tenant, first),
    CONSTRAINT runs_start_at_one CHECK (first >= 1),
    CONSTRAINT runs_have_a_count CHECK (count >= 0),
    CONSTRAINT runs_have_a_shard CHECK (shard >= 0)
) WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_threshold = 1000, autovacuum_vacuum_cost_delay = 1,
        toast.autovacuum_vacuum_scale_factor = 0.01, toast.autovacuum_vacuum_cost_delay = 1);
CREATE INDEX runs_by_tenant_low ON weir.runs (pool, tenant, low) WHERE count >= 0;
CREATE INDEX runs_by_shard_low ON weir.runs (pool, shard, low) WHERE shard >= 0;

-- A deleted rule keeps its row, without settings, so that workers learn of the deletion.
CREATE TABLE weir.rules (
    pool       text COLLATE "C",
    kind       text COLLATE "C",
    name       text COLLATE "C",
    temporary  boolean,
    settings   json,
    -- The settings with their secrets blanked, for the history.
    redacted   json,
    expires_at timestamptz,
    version    bigint NOT NULL,
    PRIMARY KEY (pool, kind, name, temporary),
    CONSTRAINT rules_have_a_version CHECK (version > 0),
    CONSTRAINT rules_are_deleted_whole CHECK ((settings IS NULL) = (redacted IS NULL))
);
CREATE INDEX rules_by_version ON weir.rules (pool, version) WHERE version > 0;

CREATE TABLE weir.edits (
    pool       text COLLATE "C",
    id         bigint GENERATED ALWAYS AS IDENTITY,
    at         timestamptz NOT NULL,
    author     bytea NOT NULL,
    kind       text NOT NULL,
    name       text COLLATE "C" NOT NULL,
    temporary  boolean NOT NULL,
    before     json,
    after      json,
    expires_at timestamptz,
    PRIMARY KEY (pool, id),
    CONSTRAINT edits_have_a_rule CHECK (before IS NOT NULL OR after IS NOT NULL)
);
CREATE INDEX edits_by_name ON weir.edits (pool, name, id);

CREATE TABLE weir.orders (
    pool      text COLLATE "C",
    id        bigint GENERATED ALWAYS AS IDENTITY,
    placed_at timestamptz NOT NULL DEFAULT clock_timestamp(),
    kind      text NOT NULL,
    tenant    text NOT NULL,
    count     bigint NOT NULL,
    -- The answer's count; null while the order is open.
    answer    bigint,
    messages  bytea,
    PRIMARY KEY (pool, id),
    CONSTRAINT orders_have_a_known_kind CHECK (kind IN ('purge', 'peek'))
);

CREATE TABLE weir.dead_letters (
    pool      text COLLATE "C",
    id        bigint GENERATED ALWAYS AS IDENTITY,
    at        timestamptz NOT NULL,
    tenant    text COLLATE "C" NOT NULL,
    attempts  bigint NOT NULL,
    serial    bigint,
    replay_at timestamptz,
    reason    bytea NOT NULL,
    -- The reason without case.
    folded    bytea NOT NULL,
    message   bytea NOT NULL,
    PRIMARY KEY (pool, id),
    CONSTRAINT dead_letters_are_queued_whole CHECK ((serial IS NULL) = (replay_at IS NULL))
) WITH (autovacuum_vacuum_scale_factor = 0.05);
CREATE INDEX dead_letters_by_tenant ON weir.dead_letters (pool, tenant, id);
CREATE INDEX dead_letters_by_time ON weir.dead_letters (pool, at) WHERE serial IS NULL;
CREATE UNIQUE INDEX dead_letters_by_serial ON weir.dead_letters (pool, serial) WHERE serial IS NOT NULL;

CREATE TABLE weir.blobs (
    pool     text COLLATE "C",
    id       bytea,
    data     bytea,
    freed_at timestamptz,
    PRIMARY KEY (pool, id),
    CONSTRAINT blobs_are_kept_or_freed CHECK ((data IS NULL) <> (freed_at IS NULL))
) WITH (toast.autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX blobs_by_freed_at ON weir.blobs (pool, freed_at) WHERE freed_at IS NOT NULL;

CREATE TABLE weir.caps (
    pool   text COLLATE "C" PRIMARY KEY,
    ledger bytea
) WITH (fillfactor = 20, autovacuum_vacuum_scale_factor = 0, autovacuum_vacuum_threshold = 200);
