import base64
import hashlib

from tests.support.gateways import EMAIL


def basic(pair):
    return {"Authorization": f"Basic {base64.b64encode(pair.encode()).decode()}"}


def test_nobody_sees_another_callers_answer(serve, provider):
    gateway = serve()
    for said in ("200 sent", "200 replayed"):
        sends = [gateway.send(api_key=api_key) for api_key in ("one", "two", None)]
        assert [(s.said, s.json["id"]) for s in sends] == [(said, f"em_{n}") for n in (1, 2, 3)]
    assert gateway.records()[0]["team"] == "anonymous"


def test_a_teams_credentials_share_its_keys_however_they_travel(serve, provider):
    listed = ["old", f"sha256:{hashlib.sha256(b'new').hexdigest()}", "user:pass"]
    gateway = serve({"teams": {"billing": listed}})
    gateway.send(api_key="old")
    for headers in ({"X-Api-Key": "new"}, basic("api:new"), basic("user:pass")):
        assert gateway.send(api_key=None, headers=headers).said == "200 replayed"
    assert [record["team"] for record in gateway.records()] == ["billing"]


def test_listing_a_credential_loses_none_of_its_records(serve, provider):
    gateway = serve()
    gateway.send(api_key="old")
    gateway.stop()
    gateway.configure(gateway.config | {"teams": {"billing": ["old", "new"]}})
    assert gateway.start().send(api_key="new").said == "200 replayed"
    assert len(provider.posts) == 1


def test_unknown_credentials_can_be_rejected(serve, provider):
    gateway = serve({"teams": {"billing": ["known"]}}, unknown_credentials="reject")
    said = [gateway.send(api_key=api_key).said for api_key in ("other", None, "known")]
    assert said == ["401 refused", "401 refused", "200 sent"]
    assert len(provider.posts) == 1


def test_one_team_for_every_caller_survives_a_rotation_in_the_body(serve):
    gateway = serve(team="app", credential=["body:token"])
    said = [gateway.send(body=EMAIL | {"token": token}).said for token in ("old", "new")]
    assert said == ["200 sent", "200 replayed"]
