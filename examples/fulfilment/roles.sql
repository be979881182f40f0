-- Run once on PostgreSQL, as the owner of the shop's tables. None of those tables is altered.
CREATE TABLE surestep_fences (
    step_key text PRIMARY KEY,
    attempt integer NOT NULL,
    journal text,
    changed_at timestamptz NOT NULL
);

-- Give each a password afterwards, with psql's \password.
CREATE ROLE fulfilment_reader LOGIN;
CREATE ROLE fulfilment_writer LOGIN;

GRANT SELECT ON orders, holds, stock, surestep_fences TO fulfilment_reader, fulfilment_writer;
GRANT INSERT, UPDATE ON surestep_fences TO fulfilment_writer;
GRANT UPDATE ON orders, stock TO fulfilment_writer;
-- The undo inserts the hold again, and locking a row takes UPDATE.
GRANT DELETE, INSERT, UPDATE ON holds TO fulfilment_writer;
