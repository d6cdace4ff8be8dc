"""Two different functions never get the same action by default."""

import runpy
from functools import partial, update_wrapper

import pytest
from webhooks import SECRET, build_webhook

from sayso import CannotResume, ConfigurationError, Paused, Worker, gate, human_sync, run

pytestmark = pytest.mark.usefixtures("isolated_client")

RELEASED_KEY = "settle/97bcd9b13d5585763c1496fcdb0699e2/1"
"""What release 0.1.0 derived for `settle(99)` in the run INV-1, as a function or as a method."""


def get_paused(function, *args, **kwargs):
    with pytest.raises(Paused) as paused:
        function(*args, **kwargs)
    return paused.value.proposal


def test_method_does_not_inherit_classification_of_same_named_method(server, unique_id):
    class Slack:
        @gate(wait=False)
        def push(self, to: str, text: str) -> str:
            return "posted"

    class Bank:
        @gate(wait=False)
        def push(self, to: str, amount: int) -> str:
            return "paid"

    with run(unique_id):
        action = get_paused(Slack().push, "#finance", "Hello")["action"]
        server.apply({"actions": [{"name": action, "risk": "harmless"}]})
        assert Slack().push("#finance", "Goodbye") == "posted"
        assert (action, get_paused(Bank().push, "Li Si", 900)["action"]) == ("Slack.push", "Bank.push")


def test_method_action_includes_class_name(unique_id):
    class Vault:
        @staticmethod
        def lock(): ...

        @classmethod
        def create(cls): ...

        def unlock(self): ...

    with run(unique_id):
        proposals = [get_paused(human_sync, item, wait=False) for item in (Vault.lock, Vault.create, Vault().unlock)]
    assert [proposal["action"] for proposal in proposals] == ["Vault.lock", "Vault.create", "Vault.unlock"]


@pytest.fixture
def load_function(tmp_path):
    def load_from_source(module_name, source, function_name):
        path = tmp_path / f"{module_name}.py"
        path.write_text(f"from sayso import gate\n{source}")
        return runpy.run_path(str(path))[function_name]

    return load_from_source


def test_gated_functions_with_same_name_conflict_in_either_order(load_function, unique_id):
    source = "@gate(wait=False)\ndef dispatch(to): ..."
    functions = [load_function(module_name, source, "dispatch") for module_name in ("slack", "bank")]
    for function in functions:
        with run(unique_id), pytest.raises(ConfigurationError, match=r"(?=.*slack\.py)(?=.*bank\.py).*action="):
            function("Li Si")


def test_ungated_function_with_same_name_requires_explicit_action(load_function, unique_id):
    slack, bank = (load_function(name, "def allowed(to): return to", "allowed") for name in ("slack", "bank"))
    assert human_sync(slack, {"to": "#finance"}, run=unique_id).done
    for duplicate in (bank, update_wrapper(partial(bank), bank)):
        with pytest.raises(ConfigurationError, match="would share the action 'allowed'"):
            human_sync(duplicate, {"to": "Li Si"}, run=unique_id)
    assert get_paused(human_sync, bank, {"to": "Li Si"}, run=unique_id, action="pay", wait=False)["action"] == "pay"


def test_redefined_function_and_closures_do_not_conflict(load_function, unique_id):
    def create_closure(text):
        def allowed(to):
            return text

        return gate(allowed, key=f"{unique_id}/{text}")

    assert human_sync(load_function("old", "def allowed(): return 1", "allowed"), key=unique_id).result == 1
    closures = [create_closure("a"), create_closure("b")]
    assert [closure("Li Si") for closure in closures] == ["a", "b"]


def test_unnamed_callable_requires_explicit_action(unique_id):
    class Sender:
        def __call__(self): ...

    for function in (lambda: None, partial(Sender()), Sender()):
        with pytest.raises(ConfigurationError, match="action="):
            human_sync(function, key=unique_id)


def test_function_keeps_release_0_1_0_action_and_key():
    @gate(wait=False)
    def settle(amount: int): ...

    with run("INV-1"):
        proposal = get_paused(settle, 99)
    assert (proposal["action"], proposal["key"]) == ("settle", RELEASED_KEY)


class Ledger:
    def __init__(self):
        self.payments = []

    @gate(wait=False)
    def settle(self, amount: int) -> str:
        self.payments.append(amount)
        return "settled"


@pytest.mark.parametrize("resumed_by", ["worker", "replay"])
def test_method_paused_by_release_0_1_0_resumes_once(isolated_client, reviewer, resumed_by):
    proposal = isolated_client.propose(
        key=RELEASED_KEY, run="INV-1", action="settle", arguments={"amount": 99}, resume=True
    )
    reviewer.approve("Fine.", id=proposal["id"])
    ledger = Ledger()
    if resumed_by == "worker":
        assert Worker([ledger.settle], secret=SECRET).receive(*build_webhook(proposal)).ran
    for _ in range(2):
        with run("INV-1"):
            assert ledger.settle(99) == "settled"
    assert (ledger.payments, len(isolated_client.proposals()["results"])) == ([99], 1)


def test_method_with_release_0_1_0_history_keeps_action_and_is_reviewed(server, isolated_client, unique_id, caplog):
    class Mailbox:
        @gate(wait=False)
        def allowed(self, order: str): ...

        @gate(wait=False)
        def denied(self, order: str): ...

    for action in ("allowed", "denied"):
        isolated_client.propose(key=action, action=action, arguments={"order": "A-17"})
    with run(unique_id):
        assert get_paused(Mailbox().allowed, unique_id)["action"] == "allowed"
        assert human_sync(Mailbox().denied, {"order": unique_id}).state == "rejected"
    assert "action='allowed'" in caplog.text


def test_worker_rejects_ambiguous_release_0_1_0_action(isolated_client, reviewer, unique_id):
    class Archive:
        def settle(self, amount: int): ...

    proposal = isolated_client.propose(key=unique_id, action="settle", arguments={"amount": 99})
    reviewer.approve("Fine.", id=proposal["id"])
    with pytest.raises(CannotResume, match=r"Ledger\.settle and Archive\.settle"):
        Worker([Ledger().settle, Archive().settle], secret=SECRET).receive(*build_webhook(proposal))
