def mail(key="invoice-7", **own_args):
    to = {"to": [{"email": "ada@example.com"}], "custom_args": own_args}
    return {"personalizations": [to], "custom_args": {"idempotency_key": key}}


def said(gateway, body, header=None, subuser=None):
    return gateway.send(header, body, "/v3/mail/send", {"On-Behalf-Of": subuser}).said


def test_each_subuser_has_keys_of_its_own(gateway, provider):
    subusers = [None, "shop", "blog", "shop"]
    assert [said(gateway, mail(), subuser=subuser) for subuser in subusers] == [
        *["200 sent"] * 3,
        "200 replayed",
    ]
    assert [request.headers.get("On-Behalf-Of") for request in provider.posts] == subusers[:3]


def test_a_header_left_on_the_client_does_not_outrank_custom_args(gateway):
    assert [said(gateway, mail(key), header="stale") for key in "ab"] == ["200 sent"] * 2


def test_only_anymails_id_is_left_out_of_the_comparison(gateway):
    said(gateway, mail(anymail_id="1", plan="free"))
    assert said(gateway, mail(anymail_id="2", plan="free")) == "200 replayed"
    assert said(gateway, mail(anymail_id="1", plan="paid")) == "409 conflict"
