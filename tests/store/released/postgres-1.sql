CREATE FUNCTION public.idempost_drop_payload() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM idempost_payloads WHERE record_id = new.id;
    RETURN NULL;
END
$$;
CREATE TABLE public.idempost_format (
    version integer
);
CREATE TABLE public.idempost_payloads (
    record_id text NOT NULL COLLATE pg_catalog."C",
    head text NOT NULL,
    body bytea NOT NULL
);
CREATE TABLE public.idempost_probe (
    filler bytea
);
CREATE TABLE public.idempost_records (
    id text NOT NULL COLLATE pg_catalog."C",
    slot bytea NOT NULL,
    part text NOT NULL COLLATE pg_catalog."C",
    team text NOT NULL,
    key text NOT NULL,
    provider text NOT NULL,
    route text NOT NULL,
    fingerprint bytea NOT NULL,
    created_at double precision NOT NULL,
    batch_id text COLLATE pg_catalog."C",
    search text NOT NULL COLLATE pg_catalog."C",
    state text NOT NULL,
    live boolean NOT NULL,
    reason text,
    expires_at double precision,
    lease_ends double precision,
    answer_body bytea,
    details text NOT NULL,
    CONSTRAINT idempost_records_check CHECK (((state <> 'in_flight'::text) OR ((lease_ends IS NOT NULL) AND (expires_at IS NULL)))),
    CONSTRAINT idempost_records_check1 CHECK (((state <> 'released'::text) OR (NOT live))),
    CONSTRAINT idempost_records_state_check CHECK ((state = ANY (ARRAY['in_flight'::text, 'sent'::text, 'uncertain'::text, 'released'::text])))
);
INSERT INTO public.idempost_format VALUES (1);
INSERT INTO public.idempost_payloads VALUES ('6637c064aa620ff623acccf5f', '{"path":"/send","query":"","headers":[["Accept-Encoding","identity"],["Content-Type","application/json"],["Idempotency-Key","held"]],"credential":"header:Authorization","scheme":"Bearer"}', '\x7b22746f223a20226772616365406578616d706c652e636f6d222c20227375626a656374223a2022596f757220696e766f696365222c202274657874223a202249742069732061747461636865642e227d');
INSERT INTO public.idempost_payloads VALUES ('6637c064adba473837fd36542', '{"path":"/send","query":"","headers":[["Accept-Encoding","identity"],["Content-Type","application/json"],["Idempotency-Key","released"]],"credential":"header:Authorization","scheme":"Bearer"}', '\x7b22746f223a20226772616365406578616d706c652e636f6d222c20227375626a656374223a2022596f757220696e766f696365222c202274657874223a202249742069732061747461636865642e227d');
INSERT INTO public.idempost_records VALUES ('6637c0649fa1001e7f89052c4', '\xcaf34adaba4c58825818b1da19a3b542', '', 'sha256:c224ced3a695d7a0881666a5', 'json', 'mail', '/send', '\x01210d53a75845cbbf752672e51dfd7bb2b143423819521ddab9a45b2f4bfccbb1', 1798234192.869606, NULL, 'json
grace@example.com', 'sent', true, NULL, NULL, NULL, '\x7b226964223a2022656d5f31227d', '[null,null,null,[],null,[200,[["Content-Type","application/json"],["Server","Python/3.11 aiohttp/3.14.5"]]],null,["grace@example.com"],"Your invoice",null,null,[[1798234192.869606,"claimed",null],[1798234192.885123,"accepted",null]]]');
INSERT INTO public.idempost_records VALUES ('6637c064a4f9c40aa88c7441c', '\xf37a6d6b74209062abe7bdb4621c170c', '', 'sha256:c224ced3a695d7a0881666a5', 'form', 'mail', '/send', '\x01c0d5c58f26bb3ec7a48abf73371b9366adefbabaf1fbe2c2209d3879456414a8', 1798234192.891531, NULL, 'form
grace@example.com', 'sent', true, NULL, NULL, NULL, '\x7b226964223a2022656d5f32227d', '[null,null,null,[],null,[200,[["Content-Type","application/json"],["Server","Python/3.11 aiohttp/3.14.5"]]],null,["grace@example.com"],null,null,null,[[1798234192.891531,"claimed",null],[1798234192.896164,"accepted",null]]]');
INSERT INTO public.idempost_records VALUES ('6637c064a7c484637df02d360', '\x8f4299607dc1aab00066bcbc1aa436f3', 'item', 'sha256:c224ced3a695d7a0881666a5', 'ada', 'mail', '/batch', '\x01c78b1804bca7592d5df3b934054c926b3f32ff8de43a8a508e8f4a13e7799903', 1798234192.902997, 'fa0692cd0b8406f7e7fe', 'ada
ada@example.com', 'sent', true, NULL, NULL, NULL, '\x7b226964223a2261227d', '[null,null,null,[],null,[200,[]],null,["ada@example.com"],null,[0,2],null,[[1798234192.902997,"claimed",null],[1798234192.908236,"accepted",null]]]');
INSERT INTO public.idempost_records VALUES ('6637c064a7c9195dbc99e22cd', '\x269c568820e96087c897b1024a483306', 'item', 'sha256:c224ced3a695d7a0881666a5', 'alan', 'mail', '/batch', '\x01b035a57069e9d7c53ab963d30ead5be02734c9573f5a3017c91d93a32758cd0b', 1798234192.902997, 'fa0692cd0b8406f7e7fe', 'alan
alan@example.com', 'sent', true, NULL, NULL, NULL, '\x7b226964223a2262227d', '[null,null,null,[],null,[200,[]],null,["alan@example.com"],null,[1,2],null,[[1798234192.902997,"claimed",null],[1798234192.908236,"accepted",null]]]');
INSERT INTO public.idempost_records VALUES ('6637c064aa620ff623acccf5f', '\x5ea651f3041a43fb48434f261b242d5d', '', 'sha256:c224ced3a695d7a0881666a5', 'held', 'mail', '/send', '\x01aead7ec5de9c81868a8376e3b957797e91f113092f491ef28502a453988bc620', 1798234192.91378, NULL, 'held
grace@example.com', 'uncertain', true, 'provider_error', NULL, NULL, NULL, '[null,null,null,["lost"],null,null,null,["grace@example.com"],"Your invoice",null,{"answer":{"status":500,"headers":{"Content-Type":"application/json","Server":"Python/3.11 aiohttp/3.14.5"},"body":"oops","complete":true}},[[1798234192.91378,"claimed",null],[1798234192.917615,"doubted","provider_error"]]]');
INSERT INTO public.idempost_records VALUES ('6637c064adba473837fd36542', '\xc36a6e1bebc1448c5008f0228b7a4189', '', 'sha256:c224ced3a695d7a0881666a5', 'released', 'mail', '/send', '\x01aead7ec5de9c81868a8376e3b957797e91f113092f491ef28502a453988bc620', 1798234192.927459, NULL, 'released
grace@example.com', 'released', false, 'connection_lost', NULL, NULL, NULL, '[null,null,null,["lost"],null,null,null,["grace@example.com"],"Your invoice",null,null,[[1798234192.927459,"claimed",null],[1798234192.93162,"doubted","connection_lost"],[1798234192.943058,"released","asked the provider"]]]');
ALTER TABLE ONLY public.idempost_payloads
    ADD CONSTRAINT idempost_payloads_pkey PRIMARY KEY (record_id);
ALTER TABLE ONLY public.idempost_records
    ADD CONSTRAINT idempost_records_pkey PRIMARY KEY (id);
CREATE INDEX idempost_by_age ON public.idempost_records USING btree (created_at, id);
CREATE INDEX idempost_by_batch ON public.idempost_records USING btree (batch_id) WHERE (batch_id IS NOT NULL);
CREATE INDEX idempost_by_expiry ON public.idempost_records USING btree (expires_at) WHERE (expires_at IS NOT NULL);
CREATE INDEX idempost_by_lease ON public.idempost_records USING btree (lease_ends) WHERE (lease_ends IS NOT NULL);
CREATE UNIQUE INDEX idempost_one_per_key ON public.idempost_records USING btree (slot, part) WHERE live;
CREATE INDEX idempost_unsettled ON public.idempost_records USING btree (created_at, id) WHERE ((state = 'uncertain'::text) OR (state = 'released'::text));
CREATE TRIGGER idempost_drop_payload AFTER UPDATE OF state ON public.idempost_records FOR EACH ROW WHEN (((old.state = 'uncertain'::text) AND (new.state = 'sent'::text))) EXECUTE FUNCTION public.idempost_drop_payload();
ALTER TABLE ONLY public.idempost_payloads
    ADD CONSTRAINT idempost_payloads_record_id_fkey FOREIGN KEY (record_id) REFERENCES public.idempost_records(id) ON DELETE CASCADE;
