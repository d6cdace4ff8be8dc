"""Test that the current code opens, and continues from, everything that each pinned release stored."""

import hashlib
import json
from types import SimpleNamespace

import pytest
from django.apps import apps

from tests.upgrade.installation import Client, create_database
from tests.upgrade.releases import SERVER_URL, UPGRADE_METHODS

# Rendered text, which a later release may reword or mask.
RENDERED_PROPOSAL_FIELDS = {"url", "message", "summary"}
RENDERED_EXPORT_COLUMNS = {"summary", "arguments"}


@pytest.fixture(scope="module", params=UPGRADE_METHODS)
def upgraded(release, request, tmp_path_factory):
    """Yield a server on the upgraded data of `release`, with its responses from before any test changed that data."""
    with create_database(SERVER_URL) as database_url:
        installation = release.create_installation(tmp_path_factory.mktemp("upgrade") / "data", database_url)
        arguments = release.prepare_upgrade(installation, request.param)
        if request.param != "migrate":  # There, `serve` migrates, as in the documented procedure.
            assert "The log verifies" in installation.run_command(*arguments).stdout
        with installation.run_server(release.manifest["api_keys"]) as client:
            proposals = {key: client.get_proposal(proposal) for key, proposal in release.proposals.items()}
            exports = {
                name: list(map(json.loads, client.call_api("ada", "GET", f"exports/{name}.jsonl").content.splitlines()))
                for name in release.manifest["exports"]
            }
            yield SimpleNamespace(installation=installation, client=client, proposals=proposals, exports=exports)


def project_onto(actual, expected):
    """Return `actual` without the dictionary keys that `expected` lacks, since later releases may add fields."""
    if isinstance(actual, dict) and isinstance(expected, dict):
        return {key: project_onto(value, expected[key]) for key, value in actual.items() if key in expected}
    if isinstance(actual, list) and isinstance(expected, list) and len(actual) == len(expected):
        return list(map(project_onto, actual, expected))
    return actual


def omit_keys(mapping, keys):
    return {key: value for key, value in mapping.items() if key not in keys}


def test_fixtures_hold_every_state_of_the_first_release(release):
    stored_states = {proposal["state"] for proposal in release.proposals.values()}
    current_states = {value for value, _ in apps.get_model("approvals.Proposal")._meta.get_field("state").choices}
    assert len(stored_states) >= 13
    assert stored_states <= current_states


def test_api_returns_every_stored_proposal_unchanged(release, upgraded):
    for key, proposal in release.proposals.items():
        expected = omit_keys(proposal, RENDERED_PROPOSAL_FIELDS)
        assert project_onto(upgraded.proposals[key], expected) == expected, key
        assert upgraded.proposals[key]["arguments"] == proposal["arguments"], key
    assert upgraded.proposals["paid"]["summary"] == release.proposals["paid"]["summary"]


def test_admin_pages_open_for_every_stored_proposal(release, upgraded):
    with upgraded.client.sign_in("ada", release.manifest["password"]) as session:
        for proposal in release.proposals.values():
            for path in (f"/admin/proposals/{proposal['id']}/", f"/admin/audit/proposals/{proposal['id']}/"):
                assert proposal["id"] in session.send_request("GET", path).text
        assert "Fictional matter" in session.send_request("GET", "/admin/audit/holds/").text


def test_exports_keep_every_stored_row(release, upgraded):
    for name, rows in release.manifest["exports"].items():
        expected = [omit_keys(row, RENDERED_EXPORT_COLUMNS) for row in rows]
        for row in expected:
            if row.get("digest") == release.proposals["paid"]["digest"]:
                row["digest"] = "[masked]"  # It would confirm a guess at the sensitive `bank.card`.
        actual = [project_onto(row, expected[0]) for row in upgraded.exports[name]]
        assert [row for row in expected if row not in actual] == [], name
    assert len(upgraded.exports["proposals"]) == len(release.proposals)


@pytest.mark.parametrize("name", ["proposals.csv", "decisions.xlsx", "evals.jsonl"])
def test_other_export_formats_complete(upgraded, name):
    content = upgraded.client.call_api("ada", "GET", f"exports/{name}").content
    assert content.startswith(b"PK") if name.endswith(".xlsx") else b"Employee edited" in content
    assert b"Erased Person" not in content


def test_attachment_keeps_its_content(release, upgraded):
    [attachment] = release.proposals["paid"]["attachments"]
    content = upgraded.client.call_api("expense-bot", "GET", f"attachments/{attachment['id']}").content
    assert hashlib.sha256(content).hexdigest() == attachment["sha256"]


def test_log_verifies_and_continues_the_stored_bundle(release, upgraded, tmp_path):
    bundle = tmp_path / "evidence.zip"
    bundle.write_bytes(upgraded.client.call_api("ada", "GET", "exports/evidence.zip").content)
    options = ["--public-key", release.manifest["public_key"], "--since", release.directory / "evidence.zip"]
    assert upgraded.installation.run_command("verify", bundle, *options).stdout.startswith("OK")


@pytest.mark.parametrize(
    ("key", "approver", "on_behalf_of"),
    [
        ("pending", "mei", None),
        ("partly-approved", "noor", None),
        ("handed-over", "noor", "mei"),
        ("covered", "omar", "max"),
    ],
)
def test_pending_proposal_is_decided_and_claimed_once(release, upgraded, key, approver, on_behalf_of):
    client, proposal = upgraded.client, release.proposals[key]
    decided = client.post_decision(approver, proposal)
    assert (decided["state"], decided["decisions"][-1]["on_behalf_of"]) == ("approved", on_behalf_of)
    assert client.claim_proposal(proposal)["arguments"] == proposal["arguments"]
    assert client.claim_proposal(proposal, "second", expected_status=409)["code"] == "already_claimed"
    assert client.post_receipt(proposal)["state"] == "succeeded"


def test_stored_approval_and_claim_stay_valid(release, upgraded):
    assert upgraded.client.claim_proposal(release.proposals["approved"])["claimed"] is True
    assert upgraded.client.post_receipt(release.proposals["executing"])["state"] == "succeeded"


def test_paused_agent_resumes_from_its_checkpoint(release, upgraded):
    client = upgraded.client
    client.post_decision("mei", release.proposals["paused"])
    resumptions = client.call_api("paused-bot", "POST", "resumptions/pull", json={}).json()["results"]
    checkpoints = {resumption["proposal"]["key"]: resumption["proposal"]["checkpoint"] for resumption in resumptions}
    assert checkpoints == {key: release.proposals[key]["checkpoint"] for key in ("paused", "resumable")}
    assert client.claim_proposal(release.proposals["resumable"])["claimed"] is True


def test_stored_payment_is_found_as_a_duplicate(release, upgraded):
    paid = release.proposals["paid"]
    arguments = {name: paid["arguments"][name] for name in ("employee", "amount", "currency", "invoice", "purpose")}
    repeated = upgraded.client.create_proposal(paid["agent"], key="new", action=paid["action"], arguments=arguments)
    assert repeated["state"] == "pending"
    assert "duplicate" in repeated["flags"] and "new_counterparty" not in repeated["flags"]


def test_stored_idempotency_key_returns_the_stored_proposal(release, upgraded):
    unknown = release.proposals["unclassified-unknown"]
    body = {name: unknown[name] for name in ("key", "action", "arguments")}
    assert upgraded.client.call_api(unknown["agent"], "POST", "proposals", json=body).json()["id"] == unknown["id"]


def test_api_keys_keep_their_status(release, upgraded):
    for holder in release.manifest["api_keys"]:
        assert upgraded.client.call_api(holder, "GET", "proposals").json()["results"], holder
    revoked_client = Client(upgraded.client.base_url, {"revoked": release.manifest["revoked_key"]})
    assert revoked_client.call_api("revoked", "GET", "proposals", 401).json()["code"] == "unauthenticated"


def test_commands_see_the_stored_configuration(release, upgraded):
    run_command = upgraded.installation.run_command
    assert run_command("apply", release.directory / "setup.yaml").stdout == "Nothing to change.\n"
    assert run_command("secret", "--agent", "expense-bot").stdout.strip() == release.manifest["webhook_secret"]
    erasure = run_command("erase", release.proposals["legal-hold"]["id"], "--reason", "Test.", expected_status=1)
    assert "legal hold" in erasure.stderr


def test_setup_file_applies_to_a_new_installation(release, installation):
    output = installation.run_command("apply", release.directory / "setup.yaml").stdout
    assert output.startswith("Created a new installation") and output.endswith("Applied.\n")


def test_stored_bundle_verifies(release, installation):
    arguments = [release.directory / "evidence.zip", "--public-key", release.manifest["public_key"]]
    assert installation.run_command("verify", *arguments).stdout.startswith("OK")
