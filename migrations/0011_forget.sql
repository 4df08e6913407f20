-- Any kind of order that the first release lacks is hidden from it while it is open.
ALTER TABLE weir.orders DROP CONSTRAINT orders_have_a_known_kind, ADD CONSTRAINT orders_have_a_known_kind
    CHECK (kind IN ('purge', 'peek') OR answer IS NOT NULL);
