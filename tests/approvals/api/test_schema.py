"""Schemathesis, against the real server and its own OpenAPI schema. SAYSO_TEST_SCHEMA_EXAMPLES=50 tests more."""

import os
import subprocess
import sys

import pytest
import urllib3

from tests.support.processes import ServerProcess

EXAMPLE_COUNT = os.environ.get("SAYSO_TEST_SCHEMA_EXAMPLES")
CHECKS = (
    "not_a_server_error,status_code_conformance,content_type_conformance,"
    "response_headers_conformance,response_schema_conformance"
)


def create_proposals(api):
    """Create proposals in several states and return their ids, since random ids would only get 404."""
    approved, executing, unknown = (api.propose(100) for _ in range(3))
    api.claim(executing)
    api.claim(unknown)
    api.file_receipt(unknown, "unknown")
    waiting = [api.propose(resume=True), api.propose(60000), api.propose(question="Which cost centre?")]
    return [proposal["id"] for proposal in (*waiting, approved, executing, unknown, api.pay(run="run-1"))]


@pytest.mark.timeout(1800 if EXAMPLE_COUNT else 180)
@pytest.mark.parametrize("caller", ["expense-bot", "mei"] if EXAMPLE_COUNT else ["expense-bot"])
def test_fuzzed_requests_cause_no_server_error_or_undocumented_response(transactional_db, api, tmp_path, caller):
    api.apply_setup({"users": [{"username": "mei", "groups": ["managers", "auditors"]}]})
    (tmp_path / "schemathesis.toml").write_text(
        f"""
        headers = {{Authorization = "Bearer {api.get_key(caller)}"}}
        [dictionaries]
        ids = {{values = {create_proposals(api)}}}
        actions = {{values = ["pay_expense", "reclaim_expense"]}}
        exports = {{values = ["decisions.csv", "proposals.xlsx", "access.csv", "evidence.zip", "evals.jsonl"]}}
        runs = {{values = ["run-1"]}}
        [parameters]
        "path.run" = {{dictionary = "runs", probability = 0.5}}
        "path.name" = {{dictionary = "exports", probability = 0.7}}
        "query.wait" = 0
        "path.id" = {{dictionary = "ids", probability = 0.9}}
        "body.action" = {{dictionary = "actions", probability = 0.5}}
        [[operations]]
        include-path-regex = "decisions|hand-over|exports"
        headers = {{Authorization = "Bearer {api.get_key("mei")}"}}
        """
    )
    with ServerProcess("--no-jobs", SAYSO_LOG_LEVEL="error") as server:
        schema = f"{server.url}/api/v1/schema"
        operation_count = sum(len(path) for path in urllib3.request("GET", schema).json()["paths"].values())
        options = {
            "--url": server.url,
            "--checks": CHECKS,
            "--phases": "coverage,fuzzing" if EXAMPLE_COUNT else "fuzzing",
            "--max-examples": EXAMPLE_COUNT or "6",
            "--seed": "1",
            "--generation-database": "none",
            "--suppress-health-check": "all",
        }
        command = [sys.executable, "-m", "schemathesis.cli", "run", schema, *(f"{k}={v}" for k, v in options.items())]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout[-12000:] + result.stderr
    assert f"Tested: {operation_count}" in result.stdout and operation_count > 20
