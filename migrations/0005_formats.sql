-- A pool's format says what its workers and commands must be able to read. It only rises, and never
-- above the format of any session. The database enforces this, since the first release knows nothing of it.

-- The newest format that the client reads. A client says so for each transaction; the first release does not.
CREATE FUNCTION weir.client_format() RETURNS integer LANGUAGE sql STABLE AS $$
    SELECT coalesce(nullif(current_setting('weir.format', true), '')::integer, 1)
$$;

-- In the order in which a commit takes its locks.
ALTER TABLE weir.workers ADD format integer NOT NULL DEFAULT weir.client_format();
ALTER TABLE weir.versions ADD format integer NOT NULL DEFAULT 1;

-- Refuses a client that is older than the pool. The shared lock keeps the format from rising until
-- the client's write is visible. The first release exits on this error code, where it would retry another.
CREATE FUNCTION weir.refuse_older_client() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    v_format integer;
BEGIN
    PERFORM pg_advisory_xact_lock_shared(x'77656972'::integer, hashtext(NEW.pool));
    SELECT format INTO v_format FROM weir.versions WHERE pool = NEW.pool;
    IF v_format > weir.client_format() THEN
        RAISE 'pool "%" uses format %, and this release of Weir reads only up to format %: upgrade this worker or command',
            NEW.pool, v_format, weir.client_format() USING ERRCODE = 'insufficient_privilege', CONSTRAINT = 'client_reads_the_pool';
    END IF;
    RETURN NEW;
END $$;

-- Joining inserts a session. Every edit starts with an insert into versions, and defining a pool with one into pools.
CREATE TRIGGER client_reads_the_pool BEFORE INSERT ON weir.workers
    FOR EACH ROW EXECUTE FUNCTION weir.refuse_older_client();
CREATE TRIGGER client_reads_the_pool BEFORE INSERT ON weir.versions
    FOR EACH ROW EXECUTE FUNCTION weir.refuse_older_client();
CREATE TRIGGER client_reads_the_pool BEFORE INSERT OR UPDATE OF definition, generation ON weir.pools
    FOR EACH ROW EXECUTE FUNCTION weir.refuse_older_client();

-- A part of a commit. It raises the format if every session reads it, and waits for nobody.
CREATE FUNCTION weir.raise_format(p_pool text, p_format integer) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    IF NOT pg_try_advisory_xact_lock(x'77656972'::integer, hashtext(p_pool)) THEN
        RETURN true;
    END IF;
    IF NOT EXISTS (SELECT FROM weir.workers WHERE pool = p_pool AND format < p_format) THEN
        INSERT INTO weir.versions AS v (pool, format) VALUES (p_pool, p_format)
        ON CONFLICT (pool) DO UPDATE SET format = p_format WHERE v.format < p_format;
    END IF;
    RETURN true;
END $$;

-- Raises the format for an edit, or fails with WR002 and the older sessions' info as its detail.
-- A lapsed session may be a frozen worker's. Live workers decide when that ends; if there are none, it ends here.
CREATE FUNCTION weir.require_format(p_pool text, p_format integer) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    v_older json;
BEGIN
    IF EXISTS (SELECT FROM weir.versions WHERE pool = p_pool AND format >= p_format) THEN
        RETURN;
    END IF;
    PERFORM pg_advisory_xact_lock(x'77656972'::integer, hashtext(p_pool));
    DELETE FROM weir.workers WHERE id = ANY (ARRAY(
        SELECT id FROM weir.workers
        WHERE pool = p_pool AND format < p_format AND seen_at + ttl <= clock_timestamp() AND NOT EXISTS (
            SELECT FROM weir.workers WHERE pool = p_pool AND seen_at + ttl > clock_timestamp())
        FOR UPDATE SKIP LOCKED));
    SELECT json_agg(info ORDER BY id) INTO v_older FROM weir.workers WHERE pool = p_pool AND format < p_format;
    IF v_older IS NOT NULL THEN
        RAISE 'not every worker reads format %', p_format USING ERRCODE = 'WR002', DETAIL = v_older::text;
    END IF;
    PERFORM weir.raise_format(p_pool, p_format);
END $$;

CREATE OR REPLACE FUNCTION weir.view(p_pool text) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (SELECT json_build_object(
        'version', v.version,
        'format', v.format,
        'workers', (SELECT json_agg(w) FROM (
            SELECT id, info, status, beat, seen_at, format FROM weir.workers WHERE pool = p_pool ORDER BY id) w),
        'leases', (SELECT json_agg(s) FROM (
            SELECT owner, epoch, summary FROM weir.shards WHERE pool = p_pool ORDER BY shard) s),
        'now', clock_timestamp())
    FROM (SELECT) one LEFT JOIN weir.versions v ON v.pool = p_pool);
END $$;
