-- What it takes to undo an edit. The first release leaves these null.

-- version is the one that the edit made, and so is shared by the changes of one transaction.
-- before_whole is the rule's former settings as they were stored, secrets included. It is kept
-- only if the edit changed those, and only for as long as the edit can be undone.
ALTER TABLE weir.edits ADD version bigint, ADD before_expires_at timestamptz, ADD before_whole json;
CREATE INDEX edits_that_keep_secrets ON weir.edits (pool, at) WHERE before_whole IS NOT NULL;
