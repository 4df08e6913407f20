-- Counters stop at the ends of bigint. An overflow would refuse every later commit of the shard.

CREATE FUNCTION weir.saturating_sum(a bigint, b bigint) RETURNS bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE WHEN b >= 0 THEN least(a, 9223372036854775807 - greatest(b, 0))
        ELSE greatest(a, -9223372036854775808 - least(b, 0)) END + b
$$;

CREATE OR REPLACE FUNCTION weir.plus(a weir.counters, b weir.counters) RETURNS weir.counters LANGUAGE sql IMMUTABLE AS $$
    SELECT ROW(weir.saturating_sum(a.received, b.received), weir.saturating_sum(a.delivered, b.delivered),
        weir.saturating_sum(a.deferred, b.deferred), weir.saturating_sum(a.dead, b.dead),
        weir.saturating_sum(a.dropped, b.dropped), weir.saturating_sum(a.lost, b.lost),
        weir.saturating_sum(a.retried, b.retried), weir.saturating_sum(a.repeats, b.repeats),
        weir.saturating_sum(a.shadowed, b.shadowed), weir.saturating_sum(a.cost, b.cost))::weir.counters
$$;
