-- What a tenant's endpoint is doing wrong, and the orders that deal with it.

-- These hold only while failure_at equals updated_at. So any commit that says nothing of a failure
-- ends it, also one of the first release, and a healthy tenant's commit costs no more than before.
ALTER TABLE weir.tenants
    ADD failure_at timestamptz, ADD failing_since timestamptz, ADD last_status integer, ADD blocker bytea;

-- A part of a commit, after put_tenants.
CREATE FUNCTION weir.put_failures(p_pool text, p_tenant text[], p_since timestamptz[], p_status integer[], p_blocker bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(p_tenant) LOOP
        UPDATE weir.tenants
        SET failure_at = updated_at, failing_since = p_since[i], last_status = p_status[i], blocker = p_blocker[i]
        WHERE pool = p_pool AND tenant = p_tenant[i];
    END LOOP;
    RETURN true;
END $$;

-- The first release would take these kinds for a peek. It reads the orders whose answer is null, so
-- theirs is -1 while they are open.
ALTER TABLE weir.orders DROP CONSTRAINT orders_have_a_known_kind, ADD CONSTRAINT orders_have_a_known_kind
    CHECK (kind IN ('purge', 'peek') OR kind IN ('skip', 'wake') AND answer IS NOT NULL);

CREATE OR REPLACE FUNCTION weir.answer_orders(p_pool text, p_order bigint[], p_count bigint[], p_messages bytea[])
RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(p_order) LOOP
        UPDATE weir.orders SET answer = p_count[i], messages = p_messages[i]
        WHERE pool = p_pool AND id = p_order[i] AND coalesce(answer, -1) = -1;
    END LOOP;
    RETURN true;
END $$;
