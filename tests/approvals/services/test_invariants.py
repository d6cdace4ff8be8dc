"""Run random sequences of operations, and check the guarantees after each one."""

from datetime import timedelta
from decimal import Decimal

import pytest
import time_machine
from django.db import transaction
from django.utils import timezone
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from agents.models import Resumption
from approvals.configuration.dual_control import submission
from approvals.models import Proposal
from approvals.services import deadlines
from audit.models import Event
from common.built_ins import CHANGE_ACTION
from sayso import exactjson
from tests.support.admin_pages import AdminPages
from tests.support.changes import sign_in_users
from tests.support.configuration_writes import CONFIGURATION_WRITES, get_control_snapshot, prepare_configuration_writes

USERNAMES = ["mei", "max", "omar", "noor", "sam", "ada"]
usernames, indexes = st.sampled_from(USERNAMES), st.integers(0, 100)
amounts = st.sampled_from([Decimal("0.10"), 900, "4999.99", 5001, Decimal("8500.00"), 60000, "1,200", 10**30])
NOTE = {"z": 12345678901234567890123, "a": Decimal("0.10"), "文": "=1+1 <b>{x}\u202e"}


class ProposalStateMachine(RuleBasedStateMachine):
    """Track permissions and votes in an independent model, and check each claim against it."""

    def __init__(self, api, required_vote_counts):
        super().__init__()
        self.api, self.required_vote_counts = api, required_vote_counts
        self.savepoint = transaction.savepoint()
        self.travel = time_machine.travel(timezone.now())
        self.clock = self.travel.start()
        self.groups = {"managers": {"mei", "max"}, "controllers": {"omar", "noor"}}
        self.allow_limit = None  # Set by the first rule.
        self.proposals, self.arguments, self.requesters, self.votes, self.makers, self.claimants = (
            {},
            {},
            {},
            {},
            {},
            {},
        )
        self.reviewed = set()
        self.change_ids = set()

    def teardown(self):
        self.travel.stop()
        transaction.savepoint_rollback(self.savepoint)

    def choose_proposal(self, index, *states):
        """Return a proposal: usually one in `states`, sometimes any."""
        proposals = list(self.proposals.values())
        matching = [proposal for proposal in proposals if proposal["state"] in states]
        candidates = matching if matching and index % 7 else proposals
        return candidates[index % len(candidates)]

    def track_response(self, response):
        if proposal := response if response.status < 300 else response.get("proposal"):
            self.proposals[proposal["id"]] = proposal
            if proposal["state"] == "pending":
                self.reviewed.add(proposal["id"])
        return response.status < 300

    @initialize()
    def initialize_policy(self):
        self.set_policy(5000)
        self.propose(5001, "", False)

    @rule(allow_limit=st.sampled_from([0, 5000, 9000]))
    def set_policy(self, allow_limit):
        self.allow_limit = allow_limit
        allow_rule = {
            "name": "small",
            "when": [{"field": "amount", "op": "<=", "value": {"CNY": allow_limit}}],
            "then": "allow",
        }
        review_rule = {
            "name": "large",
            "when": [{"field": "amount", "op": ">", "value": {"CNY": 50000}}],
            "then": "review",
        }
        self.api.update_action(
            rules=[allow_rule, {**review_rule, "steps": [{"queue": "managers"}, {"queue": "controllers"}]}]
        )

    @rule(username=usernames, group=st.sampled_from(["managers", "controllers"]))
    def toggle_membership(self, username, group):
        self.groups[group] ^= {username}
        groups = [name for name, members in self.groups.items() if username in members]
        self.api.apply_setup({"users": [{"username": username, "groups": groups}]})

    @precondition(lambda self: len(self.change_ids) < 2)  # A write renders several pages, so it is slow.
    @rule(name=st.sampled_from(list(CONFIGURATION_WRITES)))
    def attempt_configuration_write(self, name):
        """Make the write as the policy admin pat, who then tries to approve and to complete every open change."""
        before = get_control_snapshot()
        CONFIGURATION_WRITES[name](AdminPages(self.api))
        for change in Proposal.objects.filter(action=CHANGE_ACTION).exclude(id__in=self.change_ids):
            self.change_ids.add(str(change.id))
            self.api.decide({"id": change.id, "revision": 1}, "pat", expect=403)
            self.api.create_admin_client("pat").post(f"/admin/proposals/{change.id}/complete/")
        assert get_control_snapshot() == before, "nobody releases money alone"

    @rule(amount=amounts, requester=st.sampled_from(["", "mei", "omar"]), resume=st.booleans())
    def propose(self, amount, requester, resume):
        arguments = self.api.build_expense_arguments(amount, note=NOTE)
        proposal = self.api.propose(arguments=arguments, requested_by=requester, resume=resume)
        self.track_response(proposal)
        proposal_id = proposal["id"]
        self.arguments[proposal_id], self.requesters[proposal_id], self.votes[proposal_id], self.makers[proposal_id] = (
            arguments,
            requester,
            set(),
            set(),
        )

    @rule(index=indexes, amount=amounts)
    def revise(self, index, amount):
        proposal = self.choose_proposal(index, "pending")
        arguments = {**self.arguments[proposal["id"]], "amount": amount}
        if self.track_response(
            self.api.post_operation(
                "expense-bot", "revisions", proposal, None, revision=proposal["revision"], arguments=arguments
            )
        ):
            self.arguments[proposal["id"]], self.votes[proposal["id"]] = arguments, set()

    def choose_user(self, proposal, index):
        candidates = sorted(self.groups[proposal["queue"]]) if index % 5 else []
        return (candidates or USERNAMES)[index % len(candidates or USERNAMES)]

    @rule(index=indexes, user_index=indexes, revision_lag=st.sampled_from([0, 0, 0, 1]))
    def approve(self, index, user_index, revision_lag):
        proposal = self.choose_proposal(index, "pending")
        username = self.choose_user(proposal, user_index)
        if self.track_response(
            self.api.decide(proposal, username, expect=None, revision=proposal["revision"] - revision_lag, comment="Ok")
        ):
            assert not revision_lag and self.is_authorized(username, proposal["id"])
            self.votes[proposal["id"]].add(username)

    @rule(
        index=indexes,
        user_index=indexes,
        change=st.sampled_from([{"amount": 800}, {"amount": 70000}, {"employee": "X"}]),
    )
    def edit(self, index, user_index, change):
        proposal = self.choose_proposal(index, "pending")
        proposal_id, username = proposal["id"], self.choose_user(proposal, user_index)
        arguments = {**self.arguments[proposal_id], **change}
        if self.track_response(self.api.decide(proposal, username, "edit", None, arguments=arguments, comment="Ok")):
            self.arguments[proposal_id], self.votes[proposal_id] = arguments, {username}
            if "employee" in change:
                self.makers[proposal_id].add(username)

    @rule(index=indexes, username=usernames, operation=st.sampled_from(["cancel", "reopen", "reopen"]))
    def cancel_or_reopen(self, index, username, operation):
        proposal = self.choose_proposal(index, *(["approved"] if operation == "cancel" else ["expired", "failed"]))
        if self.track_response(self.api.post_operation(username, operation, proposal, None)) and operation == "reopen":
            self.votes[proposal["id"]] = set()

    def is_authorized(self, username, proposal_id):
        is_decider = any(username in members for members in self.groups.values())
        return is_decider and username != self.requesters[proposal_id] and username not in self.makers[proposal_id]

    @rule(index=indexes, claimant=st.sampled_from("abc"))
    def claim(self, index, claimant):
        proposal = self.choose_proposal(index, "approved")
        proposal_id, due_at = proposal["id"], self.api.load_row(proposal).due_at
        response = self.api.claim(proposal, claimant, expect=None)
        if not self.track_response(response):
            return
        assert exactjson.dumps(response["arguments"]) == exactjson.dumps(self.arguments[proposal_id]), (
            "the claim returns exactly the approved arguments"
        )
        assert timezone.now() < due_at, "a claim is refused after the deadline"
        if proposal_id in self.claimants:
            assert self.claimants[proposal_id] == claimant, "at most once"
            return
        self.claimants[proposal_id] = claimant
        amount = self.arguments[proposal_id]["amount"]
        numeric_amount = Decimal("Infinity") if amount == "1,200" else Decimal(amount)
        required_votes = (
            2
            if numeric_amount > 50000
            else 1
            if numeric_amount > self.allow_limit or proposal_id in self.reviewed
            else 0
        )
        assert (
            sum(self.is_authorized(username, proposal_id) for username in self.votes[proposal_id]) >= required_votes
        ), "only authorized users decide"
        self.required_vote_counts.append(required_votes)

    @rule(index=indexes, outcome=st.sampled_from(["succeeded", "failed", "unknown"]))
    def file_receipt(self, index, outcome):
        proposal = self.choose_proposal(index, "executing", "unknown")
        response = self.api.file_receipt(proposal, outcome, self.claimants.get(proposal["id"], "nobody"), expect=None)
        if self.track_response(response) and response["state"] == "failed":
            del self.claimants[proposal["id"]]

    @rule(hours=st.sampled_from([1, 40, 170]), runs_jobs=st.booleans())
    def advance_time(self, hours, runs_jobs):
        self.clock.shift(timedelta(hours=hours))
        if runs_jobs:
            deadlines.process_deadlines(deadlines.get_due_proposal_ids())
            for proposal in list(self.proposals.values()):
                previous_state = proposal["state"]
                self.track_response(reloaded := self.api.get_proposal(proposal))
                assert reloaded["state"] != "approved" or previous_state == "approved", "a timeout approves nothing"

    @invariant()
    def check_rows_events_and_resumptions(self):
        last_event_states = dict(Event.objects.order_by("id").values_list("subject", "state"))
        resumptions = set(Resumption.objects.values_list("subject", "type"))
        rows = {str(row.id): row for row in Proposal.objects.all()}
        assert rows.keys() == self.proposals.keys() | self.change_ids
        for proposal_id, row in rows.items():
            assert last_event_states[proposal_id] == row.state
            assert row.state not in ("pending", "approved", "executing") or row.wake_at <= row.due_at
            if row.resume and row.state in ("approved", "expired", "cancelled"):
                assert (proposal_id, f"proposal.{row.state}") in resumptions


@pytest.fixture
def api(api):
    prepare_configuration_writes(api)
    for name in (*USERNAMES, "pat", "expense-bot"):
        api.get_key(name)
    sign_in_users(api, "mei")
    return api


@pytest.fixture
def machine(api):
    machine = ProposalStateMachine(api, [])
    machine.initialize_policy()
    yield machine
    machine.teardown()


def test_payment_still_needs_its_approver_after_every_configuration_write(machine):
    for name in CONFIGURATION_WRITES:
        machine.attempt_configuration_write(name)
    assert len(machine.change_ids) == len(CONFIGURATION_WRITES)
    machine.propose(Decimal("8500.00"), "", False)
    machine.check_rows_events_and_resumptions()
    assert [proposal["state"] for proposal in machine.proposals.values()] == ["pending"] * 2


@pytest.mark.parametrize("name", CONFIGURATION_WRITES)
def test_state_machine_fails_without_dual_control(machine, monkeypatch, name):
    monkeypatch.setattr(submission, "is_dual_control_in_force", lambda author: False)
    with pytest.raises(AssertionError, match="nobody releases money alone"):
        machine.attempt_configuration_write(name)


@pytest.mark.timeout(600)
def test_guarantees_hold_for_random_operation_sequences(api):
    required_vote_counts = []
    run_state_machine_as_test(
        lambda: ProposalStateMachine(api, required_vote_counts),
        settings=settings(
            max_examples=16,
            stateful_step_count=60,
            derandomize=True,
            database=None,
            deadline=None,
            suppress_health_check=list(HealthCheck),
        ),
    )
    assert {0, 1} <= set(required_vote_counts), "the run must reach claims both with and without a review"
