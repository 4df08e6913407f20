-- Like skip and wake, an order to reset is hidden from the first release while it is open.
ALTER TABLE weir.orders DROP CONSTRAINT orders_have_a_known_kind, ADD CONSTRAINT orders_have_a_known_kind
    CHECK (kind IN ('purge', 'peek') OR kind IN ('skip', 'wake', 'reset') AND answer IS NOT NULL);
