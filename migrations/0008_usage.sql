-- Pruning adds a tenant's old minutes to its days, so a commit never writes here.

-- Usage before this is gone. Until the first pruning by a release that keeps days, it is null and minutes_from holds.
ALTER TABLE weir.pools ADD usage_from timestamptz;

-- A day is in UTC, and holds only minutes that have left tenant_minutes.
-- The reference lets a release that does not know this table delete a pool whole.
CREATE TABLE weir.tenant_days (
    pool     text COLLATE "C" CONSTRAINT days_are_of_a_pool REFERENCES weir.pools ON DELETE CASCADE,
    tenant   text COLLATE "C",
    day      timestamptz,
    counters weir.counters NOT NULL,
    PRIMARY KEY (pool, tenant, day)
) WITH (fillfactor = 80, autovacuum_vacuum_scale_factor = 0.02);
CREATE INDEX tenant_days_by_time ON weir.tenant_days (pool, day) WHERE isfinite(day);

-- Workers with a role of their own may do here what they may do to the minutes.
DO $$
DECLARE
    v_grant record;
BEGIN
    FOR v_grant IN
        SELECT a.privilege_type, a.grantee::regrole FROM pg_class c, aclexplode(c.relacl) a
        WHERE c.oid = 'weir.tenant_minutes'::regclass AND a.grantee <> 0
    LOOP
        EXECUTE format('GRANT %s ON weir.tenant_days TO %s', v_grant.privilege_type, v_grant.grantee);
    END LOOP;
END $$;
