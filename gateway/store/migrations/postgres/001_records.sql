CREATE TABLE idempost_records (
    id          text COLLATE "C" PRIMARY KEY,
    slot        bytea NOT NULL,  -- a digest of team and key
    part        text COLLATE "C" NOT NULL,  -- tells apart the items of a batch that share a key
    team        text NOT NULL,
    key         text NOT NULL,
    provider    text NOT NULL,
    route       text NOT NULL,
    fingerprint bytea NOT NULL,  -- the scheme's number, then SHA-256
    created_at  double precision NOT NULL,  -- times are Unix seconds
    batch_id    text COLLATE "C",
    search      text COLLATE "C" NOT NULL,  -- key and recipients, case-folded
    state       text NOT NULL CHECK (state IN ('in_flight', 'sent', 'uncertain', 'released')),
    live        boolean NOT NULL,
    reason      text,
    expires_at  double precision,
    lease_ends  double precision,
    answer_body bytea,
    details     text NOT NULL,  -- JSON
    CHECK (state <> 'in_flight' OR (lease_ends IS NOT NULL AND expires_at IS NULL)),
    CHECK (state <> 'released' OR NOT live)
);

-- The promise, as a constraint.
CREATE UNIQUE INDEX idempost_one_per_key ON idempost_records (slot, part) WHERE live;

CREATE INDEX idempost_by_age ON idempost_records (created_at, id);
CREATE INDEX idempost_unsettled ON idempost_records (created_at, id)
    WHERE state = 'uncertain' OR state = 'released';
CREATE INDEX idempost_by_expiry ON idempost_records (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX idempost_by_lease ON idempost_records (lease_ends) WHERE lease_ends IS NOT NULL;
CREATE INDEX idempost_by_batch ON idempost_records (batch_id) WHERE batch_id IS NOT NULL;

CREATE TABLE idempost_payloads (
    record_id text COLLATE "C" PRIMARY KEY REFERENCES idempost_records (id) ON DELETE CASCADE,
    head      text NOT NULL,
    body      bytea NOT NULL
);

CREATE FUNCTION idempost_drop_payload() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM idempost_payloads WHERE record_id = new.id;
    RETURN NULL;
END
$$;

CREATE TRIGGER idempost_drop_payload AFTER UPDATE OF state ON idempost_records
FOR EACH ROW WHEN (old.state = 'uncertain' AND new.state = 'sent')
EXECUTE FUNCTION idempost_drop_payload();

-- Written and emptied by the readiness check.
CREATE TABLE idempost_probe (filler bytea);
