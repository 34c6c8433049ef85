PRAGMA auto_vacuum = 2;
PRAGMA application_id = 1768189296;
PRAGMA user_version = 1;
BEGIN TRANSACTION;
CREATE TABLE idempost_payloads (
    record_id TEXT PRIMARY KEY REFERENCES idempost_records (id) ON DELETE CASCADE,
    head      TEXT NOT NULL,
    body      BLOB NOT NULL
);
INSERT INTO "idempost_payloads" VALUES('6637c0643b54e3181ba364bbd','{"path":"/send","query":"","headers":[["Accept-Encoding","identity"],["Content-Type","application/json"],["Idempotency-Key","held"]],"credential":"header:Authorization","scheme":"Bearer"}',X'7B22746F223A20226772616365406578616D706C652E636F6D222C20227375626A656374223A2022596F757220696E766F696365222C202274657874223A202249742069732061747461636865642E227D');
INSERT INTO "idempost_payloads" VALUES('6637c0643ce6a5210cc8b13db','{"path":"/send","query":"","headers":[["Accept-Encoding","identity"],["Content-Type","application/json"],["Idempotency-Key","released"]],"credential":"header:Authorization","scheme":"Bearer"}',X'7B22746F223A20226772616365406578616D706C652E636F6D222C20227375626A656374223A2022596F757220696E766F696365222C202274657874223A202249742069732061747461636865642E227D');
CREATE TABLE idempost_probe (filler BLOB);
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
INSERT INTO "idempost_records" VALUES('6637c0643754e54526001c1ce',X'CAF34ADABA4C58825818B1DA19A3B542','','sha256:c224ced3a695d7a0881666a5','json','mail','/send',X'01210D53A75845CBBF752672E51DFD7BB2B143423819521DDAB9A45B2F4BFCCBB1',1.79823419244259548191e+09,NULL,'json
grace@example.com','sent',1,NULL,NULL,NULL,X'7B226964223A2022656D5F31227D','[null,null,null,[],null,[200,[["Content-Type","application/json"],["Server","Python/3.11 aiohttp/3.14.5"]]],null,["grace@example.com"],"Your invoice",null,null,[[1798234192.4425955,"claimed",null],[1798234192.4463305,"accepted",null]]]');
INSERT INTO "idempost_records" VALUES('6637c06438ef89de410d74adf',X'F37A6D6B74209062ABE7BDB4621C170C','','sha256:c224ced3a695d7a0881666a5','form','mail','/send',X'01C0D5C58F26BB3EC7A48ABF73371B9366ADEFBABAF1FBE2C2209D3879456414A8',1.79823419244919276236e+09,NULL,'form
grace@example.com','sent',1,NULL,NULL,NULL,X'7B226964223A2022656D5F32227D','[null,null,null,[],null,[200,[["Content-Type","application/json"],["Server","Python/3.11 aiohttp/3.14.5"]]],null,["grace@example.com"],null,null,null,[[1798234192.4491928,"claimed",null],[1798234192.4506276,"accepted",null]]]');
INSERT INTO "idempost_records" VALUES('6637c06439fd1e9a67388e5b7',X'8F4299607DC1AAB00066BCBC1AA436F3','item','sha256:c224ced3a695d7a0881666a5','ada','mail','/batch',X'01C78B1804BCA7592D5DF3B934054C926B3F32FF8DE43A8A508E8F4A13E7799903',1.79823419245351243016e+09,'fa0692cd0b8406f7e7fe','ada
ada@example.com','sent',1,NULL,NULL,NULL,X'7B226964223A2261227D','[null,null,null,[],null,[200,[]],null,["ada@example.com"],null,[0,2],null,[[1798234192.4535124,"claimed",null],[1798234192.4556253,"accepted",null]]]');
INSERT INTO "idempost_records" VALUES('6637c0643a003c7c3e33c7c3a',X'269C568820E96087C897B1024A483306','item','sha256:c224ced3a695d7a0881666a5','alan','mail','/batch',X'01B035A57069E9D7C53AB963D30EAD5BE02734C9573F5A3017C91D93A32758CD0B',1.79823419245351243016e+09,'fa0692cd0b8406f7e7fe','alan
alan@example.com','sent',1,NULL,NULL,NULL,X'7B226964223A2262227D','[null,null,null,[],null,[200,[]],null,["alan@example.com"],null,[1,2],null,[[1798234192.4535124,"claimed",null],[1798234192.4556253,"accepted",null]]]');
INSERT INTO "idempost_records" VALUES('6637c0643b54e3181ba364bbd',X'5EA651F3041A43FB48434F261B242D5D','','sha256:c224ced3a695d7a0881666a5','held','mail','/send',X'01AEAD7EC5DE9C81868A8376E3B957797E91F113092F491EF28502A453988BC620',1.79823419245901226998e+09,NULL,'held
grace@example.com','uncertain',1,'provider_error',NULL,NULL,NULL,'[null,null,null,["lost"],null,null,null,["grace@example.com"],"Your invoice",null,{"answer":{"status":500,"headers":{"Content-Type":"application/json","Server":"Python/3.11 aiohttp/3.14.5"},"body":"oops","complete":true}},[[1798234192.4590123,"claimed",null],[1798234192.4613698,"doubted","provider_error"]]]');
INSERT INTO "idempost_records" VALUES('6637c0643ce6a5210cc8b13db',X'C36A6E1BEBC1448C5008F0228B7A4189','','sha256:c224ced3a695d7a0881666a5','released','mail','/send',X'01AEAD7EC5DE9C81868A8376E3B957797E91F113092F491EF28502A453988BC620',1.79823419246542906763e+09,NULL,'released
grace@example.com','released',0,'connection_lost',NULL,NULL,NULL,'[null,null,null,["lost"],null,null,null,["grace@example.com"],"Your invoice",null,null,[[1798234192.465429,"claimed",null],[1798234192.4673603,"doubted","connection_lost"],[1798234192.4731786,"released","asked the provider"]]]');
CREATE UNIQUE INDEX idempost_one_per_key ON idempost_records (slot, part) WHERE live;
CREATE INDEX idempost_by_age ON idempost_records (created_at, id, team, provider, search);
CREATE INDEX idempost_unsettled ON idempost_records (created_at, id, state, provider, reason)
    WHERE state = 'uncertain' OR state = 'released';
CREATE INDEX idempost_by_expiry ON idempost_records (expires_at) WHERE expires_at IS NOT NULL;
CREATE INDEX idempost_by_lease ON idempost_records (lease_ends) WHERE lease_ends IS NOT NULL;
CREATE INDEX idempost_by_batch ON idempost_records (batch_id, created_at, id)
    WHERE batch_id IS NOT NULL;
CREATE TRIGGER idempost_drop_payload AFTER UPDATE OF state ON idempost_records
WHEN old.state = 'uncertain' AND new.state = 'sent'
BEGIN
    DELETE FROM idempost_payloads WHERE record_id = new.id;
END;
COMMIT;
