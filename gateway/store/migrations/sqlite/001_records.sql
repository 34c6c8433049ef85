CREATE TABLE idempost_records (
    id          TEXT NOT NULL UNIQUE,
    slot        BLOB NOT NULL,  -- a digest of team and key
    part        TEXT NOT NULL,  -- tells apart the items of a batch that share a key
    team        TEXT NOT NULL,
    key         TEXT NOT NULL,
    provider    TEXT NOT NULL,
    route       TEXT NOT NULL,
    fingerprint BLOB NOT NULL,  -- the scheme's number, then SHA-256
    created_at  REAL NOT NULL,  -- times are Unix seconds
    batch_id    TEXT,
    search      TEXT NOT NULL,  -- key and recipients, case-folded
    -- Not IN (...), for which SQLite builds a table on every write.
    state       TEXT NOT NULL CHECK (state = 'sent' OR state = 'in_flight'
                                     OR state = 'uncertain' OR state = 'released'),
    live        INTEGER NOT NULL,
    reason      TEXT,
    expires_at  REAL,
    lease_ends  REAL,
    answer_body BLOB,
    details     TEXT NOT NULL,  -- JSON
    CHECK (state <> 'in_flight' OR (lease_ends IS NOT NULL AND expires_at IS NULL)),
    CHECK (state <> 'released' OR NOT live)
);

-- The promise, as a constraint.
CREATE UNIQUE INDEX idempost_one_per_key ON idempost_records (slot, part) WHERE live;

-- Every other index grows at its end, so it costs a page for each commit, not one for each send.
-- A search by text reads through this narrow one instead of the table.
CREATE INDEX idempost_by_age ON idempost_records (created_at, id, team, provider, search);
CREATE INDEX idempost_unsettled ON idempost_records (created_at, id, state, provider, reason)
    WHERE state = 'uncertain' OR state = 'released';
CREATE INDEX idempost_by_expiry ON idempost_records (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX idempost_by_lease ON idempost_records (lease_ends) WHERE lease_ends IS NOT NULL;
CREATE INDEX idempost_by_batch ON idempost_records (batch_id, created_at, id)
    WHERE batch_id IS NOT NULL;

CREATE TABLE idempost_payloads (
    record_id TEXT PRIMARY KEY REFERENCES idempost_records (id) ON DELETE CASCADE,
    head      TEXT NOT NULL,
    body      BLOB NOT NULL
);

CREATE TRIGGER idempost_drop_payload AFTER UPDATE OF state ON idempost_records
WHEN old.state = 'uncertain' AND new.state = 'sent'
BEGIN
    DELETE FROM idempost_payloads WHERE record_id = new.id;
END;

-- Written and emptied by the readiness check.
CREATE TABLE idempost_probe (filler BLOB);
