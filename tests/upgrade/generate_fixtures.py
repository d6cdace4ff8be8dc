"""Pin a release: run its checkout, and save what it stores in fixtures/VERSION/. See README.md."""

import argparse
import gzip
import json
import shutil
import sqlite3
import subprocess
import tempfile
import tomllib
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

from tests.upgrade.installation import Installation, Session, create_database

SETUP_FILE = Path(__file__).with_name("setup.yaml")
# In the past, so that a test which depends on the real date fails at once.
GENERATED_AT = datetime(2026, 1, 15, 9, tzinfo=UTC)
AGENT = "expense-bot"
KEY_HOLDERS = {"--agent": [AGENT, "paused-bot"], "--user": ["mei", "max", "omar", "noor", "ada"]}
PASSWORD = "fictional test password"
ATTACHMENT = b"%PDF-1.4 fictional receipt\n" + bytes(range(256))


def propose_expense(client, key, amount, agent=AGENT, arguments=None, **fields):
    default_arguments = {
        "employee": f"Employee {key}",
        "amount": amount,
        "currency": "CNY",
        "invoice": f"INV-{key}",
        "purpose": "差旅报销",
    }
    arguments = default_arguments | (arguments or {})
    return client.create_proposal(agent, key=key, action="pay_expense", arguments=arguments, **fields)


def execute_proposal(client, proposal, outcome="succeeded"):
    client.claim_proposal(proposal)
    return client.post_receipt(proposal, outcome, result={"transfer": f"T-{proposal['key']}"})


def create_closed_proposals(client):
    """Create a proposal in each final state but `expired`."""
    attachment = client.call_api(AGENT, "POST", "attachments?name=发票.pdf", 201, data=ATTACHMENT).json()
    paid = propose_expense(
        client,
        "paid",
        "4200.10",
        arguments={"bank": {"card": "4000000000000002", "account": 6222021234567890123456}},
        attachments=[attachment["id"]],
        run="january",
        reason="The receipt matches the claim.",
        confidence=0.9,
        context={"model": "fictional-model", "messages": [{"role": "user", "content": "Pay my claim."}]},
    )
    execute_proposal(client, paid)

    edited = propose_expense(client, "edited", "9000")
    execute_proposal(
        client, client.post_decision("mei", edited, "edit", arguments=edited["arguments"] | {"amount": "8000"})
    )

    multi_step = propose_expense(client, "multi-step", "60000", requested_by="max")
    for username in ("mei", "omar", "noor"):
        client.post_decision(username, multi_step, comment="Checked.")
    execute_proposal(client, multi_step)

    original = execute_proposal(client, propose_expense(client, "rolled-back", "700", run="february"))
    compensation = client.post_operation("mei", original, "rollback", comment="Paid in error.")
    execute_proposal(client, client.post_decision("max", compensation))

    execute_proposal(client, propose_expense(client, "failed", "300"), "failed")
    execute_proposal(client, propose_expense(client, "erased", "310", arguments={"employee": "Erased Person"}))
    execute_proposal(client, propose_expense(client, "legal-hold", "320"))
    client.post_decision("mei", propose_expense(client, "rejected", "7000"), "reject", comment="No receipt.")
    propose_expense(client, "denied", "100", arguments={"purpose": "gifts"})
    client.post_operation(AGENT, propose_expense(client, "cancelled", "7100"), "cancel", comment="Withdrawn.")

    taken_over = client.post_decision("mei", propose_expense(client, "taken-over", "7200"), "take_over")
    client.post_decision("mei", taken_over, "take_over", result={"transfer": "T-manual"})
    question = client.create_proposal(
        AGENT, key="answered", question="Which cost centre?", answer_schema={"type": "string"}
    )
    client.post_decision("mei", question, "answer", result="MKT")

    credits = {"vendor": "Fictional Cloud", "cents": 1250}
    execute_proposal(
        client,
        client.create_proposal(
            AGENT, key="credits", action="buy_credits", arguments=credits, run="january", requested_by="max"
        ),
    )


def create_open_proposals(client):
    """Create a proposal in each state that still waits for a user or an agent."""
    pending = propose_expense(client, "pending", "8500")
    client.post_operation(AGENT, pending, "revisions", revision=1, arguments=pending["arguments"] | {"amount": "8400"})
    partly_approved = propose_expense(client, "partly-approved", "70000")
    for username in ("mei", "omar"):
        client.post_decision(username, partly_approved)
    client.post_operation(
        "mei", propose_expense(client, "handed-over", "8600"), "hand-over", to="noor", comment="Yours."
    )
    propose_expense(client, "covered", "8650")
    client.post_decision("mei", propose_expense(client, "approved", "8700"))
    client.claim_proposal(propose_expense(client, "executing", "400"))
    execute_proposal(client, propose_expense(client, "unknown", "500"), "unknown")
    mail = {"to": "buyer@customer.example", "subject": "Your order"}
    client.create_proposal(AGENT, key="held", action="send_mail", arguments=mail)

    for key in ("paused", "resumable"):
        checkpoint = {"version": 1, "state": {"step": key, "messages": ["报销"]}}
        proposal = propose_expense(client, key, "8800", agent="paused-bot", checkpoint=checkpoint)
    client.post_decision("mei", proposal)

    transfer = {"to": "Fictional Supplies Ltd", "amount": 2400, "memo": "January"}
    unclassified = client.create_proposal(
        AGENT,
        key="unclassified-unknown",
        action="wire_transfer",
        arguments=transfer,
        declare={"description": "Send a wire."},
    )
    execute_proposal(client, client.post_decision("mei", unclassified), "unknown")
    credentials = {"host": "db.invalid", "password": "fictional-argument-password"}
    client.create_proposal(AGENT, key="password-argument", action="connect_database", arguments=credentials)


def set_password(installation, client, username):
    invitation_path = "/" + installation.run_command("invite", username).stdout.strip().split("/", 3)[3]
    with Session(client.base_url) as session:
        form_path = session.send_request("GET", invitation_path, 302).headers["Location"]
        session.submit_form(form_path, new_password1=PASSWORD, new_password2=PASSWORD)


def populate_installation(installation):
    """Fill `installation` through its public interfaces, and return the manifest that describes its content."""
    installation.set_clock(GENERATED_AT - timedelta(days=8))
    installation.run_command("apply", SETUP_FILE)
    api_keys = {
        name: installation.run_command("key", option, name).stdout.strip()
        for option, names in KEY_HOLDERS.items()
        for name in names
    }
    revoked_key = installation.run_command("key", "--agent", AGENT).stdout.strip()
    installation.run_command("key", "--agent", AGENT, "--revoke", revoked_key)
    with installation.run_server(api_keys) as client:
        overdue = propose_expense(client, "expired", "6000", arguments={"purpose": "overdue"})
        client.post_decision("mei", overdue)

    installation.set_clock(GENERATED_AT)
    with installation.run_server(api_keys) as client:
        client.claim_proposal(overdue, expected_status=409)  # Without jobs, only a write applies a deadline.
        create_closed_proposals(client)
        create_open_proposals(client)
        proposal_ids = {proposal["key"]: proposal["id"] for proposal in list_proposals(client)}
        installation.run_command("erase", proposal_ids["erased"], "--reason", "Requested by the employee.")
        for username in ("max", "ada"):
            set_password(installation, client, username)
        with client.sign_in("ada", PASSWORD) as session:
            hold = {"scope": "proposal", "target": proposal_ids["legal-hold"], "reason": "Fictional matter"}
            session.submit_form("/admin/audit/holds/", **hold)
        with client.sign_in("max", PASSWORD) as session:
            first_day, last_day = GENERATED_AT.date(), GENERATED_AT.date() + timedelta(days=14)
            session.submit_form("/admin/covers/", deputy="omar", starts_at=first_day, ends_at=last_day)
        proposals = {proposal["key"]: client.get_proposal(proposal) for proposal in list_proposals(client)}
        exports = {
            name: client.call_api("ada", "GET", f"exports/{name}.jsonl").text.splitlines()
            for name in ("proposals", "decisions", "access")
        }
    return {
        "notice": "Test data. Every name is fictional, and these secrets protect nothing else.",
        "generated_at": GENERATED_AT.isoformat(),
        "secrets": dict(line.split("=", 1) for line in installation.run_command("node_secrets").stdout.splitlines()),
        "public_key": installation.run_command("signing_key").stdout.strip(),
        "webhook_secret": installation.run_command("secret", "--agent", AGENT).stdout.strip(),
        "api_keys": api_keys,
        "revoked_key": revoked_key,
        "password": PASSWORD,
        "proposals": proposals,
        "exports": {name: list(map(json.loads, lines)) for name, lines in exports.items()},
    }


def list_proposals(client):
    return client.call_api("ada", "GET", "proposals?limit=500").json()["results"]


def write_compressed(path, content):
    path.write_bytes(gzip.compress(content, mtime=0))


def dump_postgresql(database_url, pg_dump):
    """Return the schema and rows of the database at `database_url` as SQL that needs no psql to load."""
    options = ["--inserts", "--no-owner", "--no-privileges", "--encoding=UTF8"]
    lines = subprocess.check_output([pg_dump, *options, database_url]).splitlines(keepends=True)
    return b"".join(line for line in lines if not line.startswith((b"\\restrict ", b"\\unrestrict ")))


def generate_fixtures(checkout, server_url, pg_dump, output_directory, work_directory):
    installation = Installation(work_directory / "data", checkout=checkout, python=str(checkout / ".venv/bin/python"))
    installation.variables["PYTHONDONTWRITEBYTECODE"] = "1"  # Leaves the checkout unmodified.
    manifest = populate_installation(installation)
    output_directory.mkdir()
    (output_directory / "manifest.json").write_text(json.dumps(manifest, indent=1, ensure_ascii=False) + "\n", "utf-8")
    shutil.copy(SETUP_FILE, output_directory)
    installation.run_command("export", "evidence.zip", "--output", output_directory / "evidence.zip")
    installation.run_command("backup", work_directory / "backup")
    write_compressed(output_directory / "backup.gz", (work_directory / "backup").read_bytes())
    with closing(sqlite3.connect(installation.data_directory / "sayso.sqlite3")) as database:
        database.execute("VACUUM INTO ?", [str(work_directory / "database")])
    write_compressed(output_directory / "sqlite.db.gz", (work_directory / "database").read_bytes())
    with create_database(server_url) as installation.database_url:
        installation.run_command("move")
        write_compressed(output_directory / "postgresql.sql.gz", dump_postgresql(installation.database_url, pg_dump))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("checkout", type=Path, help="a checkout of the release, after its `scripts/setup --dev`")
    parser.add_argument("server_url", help="a PostgreSQL server on which a temporary database may be created")
    parser.add_argument("--pg-dump", default="pg_dump", help="the path of pg_dump")
    options = parser.parse_args()
    checkout = options.checkout.resolve()
    version = tomllib.loads((checkout / "pyproject.toml").read_text())["project"]["version"]
    output_directory = Path(__file__).resolve().with_name("fixtures") / version
    if output_directory.exists():
        parser.error(f"{output_directory} exists. The fixtures of a release are never regenerated.")
    with tempfile.TemporaryDirectory() as directory:
        work_directory = Path(directory)
        generate_fixtures(checkout, options.server_url, options.pg_dump, work_directory / "output", work_directory)
        shutil.copytree(work_directory / "output", output_directory)
    print(f"Wrote {output_directory}.")


if __name__ == "__main__":
    main()
