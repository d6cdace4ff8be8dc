"""A decider adds a named approver to one proposal. All names are fictional."""

from datetime import timedelta

import pytest
from django.utils import timezone

from approvals import permissions
from approvals.configuration.errors import InvalidConfigurationError
from approvals.models import ProposalGrant
from approvals.services.added_approvers import add_approver, remove_approver
from approvals.services.delegation import create_delegation, end_delegation
from approvals.services.dismissals import dismiss_duplicate
from common.exceptions import ConflictError, ForbiddenError, InvalidInputError
from tests.support.export_files import export_rows
from tests.support.organisation import create_organisation, get_route, propose_expense


@pytest.fixture
def apply_and_commit(api, django_capture_on_commit_callbacks):
    def apply(**sections):
        with django_capture_on_commit_callbacks(execute=True):
            api.apply_setup(sections)

    return apply


def add(api, proposal, approver="sam", by="mei"):
    add_approver(by=api.get_user(by), via="admin", proposal_id=proposal["id"], approver=approver)
    return api.get_proposal(proposal)


def remove(api, proposal, approver="sam", by="mei"):
    remove_approver(by=api.get_user(by), via="admin", proposal_id=proposal["id"], approver=approver)
    return api.get_proposal(proposal)


def revise(api, proposal, **changes):
    arguments = {**proposal["arguments"], **changes}
    return api.post_operation("expense-bot", "revisions", proposal, revision=proposal["revision"], arguments=arguments)


def test_added_approver_decides_first_and_every_other_approval_is_still_needed(api):
    proposal = api.propose()
    api.get_proposal(proposal, "sam", expect=404)
    assert add(api, proposal)["assignee"] == "sam"
    assert [permissions.get_inbox_proposals(api.get_user(name)).count() for name in ("sam", "mei")] == [1, 0]
    api.decide(proposal, "mei", expect=403)
    assert api.decide(proposal, "sam")["state"] == "pending"
    assert api.claim(api.decide(proposal, "mei"))["state"] == "executing"
    rows = [(row["by"], row["step"], row["added_by"]) for row in export_rows("decisions.csv")]
    assert rows == [("sam", "approver:added:sam", "mei"), ("mei", "managers", "")]
    [access] = [row for row in export_rows("access.csv") if row["person"] == "sam"]
    assert (access["through"], access["proposal"], access["granted_by"]) == ("step", proposal["id"], "mei")
    assert access["to"]


def test_addition_at_a_later_step_keeps_earlier_votes(api):
    proposal = api.decide(api.decide(api.propose(60000)), "omar")
    api.decide(add(api, proposal, by="noor"), "sam")
    api.decide(add(api, proposal, "ada", by="noor"), "ada")
    assert get_route(api, proposal) == ["sam", "ada", "managers", "controllers"]
    assert api.claim(api.decide(proposal, "noor"))["state"] == "executing"


def test_added_approver_can_only_approve_or_reject_their_step(api):
    first = api.pay(8500)
    proposal = add(api, api.propose(arguments=first["arguments"]), "ada")
    assert proposal["allowed_decisions"] == ["approve", "reject"]
    api.edit(proposal, "ada", expect=403, comment="Less.", amount=10)
    api.decide(proposal, "ada", "take_over", expect=403, comment="Done.", result="Paid.")
    with pytest.raises(ForbiddenError, match="cannot add another"):
        add(api, proposal, "sam", by="ada")
    with pytest.raises(ForbiddenError, match="does not allow"):
        values = {"revision": 1, "line_index": 0, "comment": "Different."}
        dismiss_duplicate(by=api.get_user("ada"), via="admin", proposal_id=proposal["id"], **values)
    api.decide(proposal, "ada", comment="Fine.")
    api.file_receipt(api.claim(api.decide(proposal, comment="Fine.")))
    api.post_operation("ada", "rollback", proposal, 403, comment="Undo.")
    assert api.decide(add(api, api.propose()), "sam", "reject")["state"] == "rejected"


def test_added_decider_does_not_count_at_another_step(api):
    proposal = api.decide(add(api, api.propose(), "max"), "max")
    assert api.decide(proposal, "max", expect=409)["code"] == "already_voted"
    edited = api.edit(proposal, "max", amount=8000)
    assert [vote.step for vote in api.load_row(proposal).votes] == ["approver:added:max"]
    assert api.claim(api.decide(edited, "mei"))["state"] == "executing"


def test_added_step_does_not_cover_a_queue_limit(api):
    api.update_action(rules=[])
    proposal = api.decide(add(api, api.propose(), "omar"), "omar")
    revised = api.decide(revise(api, proposal, amount=300000), "omar")
    assert get_route(api, revised) == ["omar", "controllers"]
    api.decide(revised, "mei", expect=403)
    api.claim(api.decide(revised, "noor"))


@pytest.mark.parametrize(
    ("approver", "expected_message"),
    [
        ("sam", "sam has a part in this proposal"),
        ("pat", "pat has a part in this proposal"),
        ("mei", "mei has already approved it"),
        ("noor", "noor is needed in the queue “controllers”"),
        ("omar", "no active colleague named “omar”"),
        ("max", "no active colleague named “max”"),
        ("nobody", "no active colleague named “nobody”"),
    ],
)
def test_ineligible_approver_is_refused_with_the_reason(api, approver, expected_message):
    proposal = api.decide(api.propose(60000, requested_by="sam"))
    api.apply_setup({"users": [{"username": "max", "active": False}]})
    with pytest.raises(InvalidInputError, match=expected_message):
        add(api, proposal, approver, by="omar")
    assert api.get_event_names(proposal) == ["created", "voted"]


def test_queue_with_delegates_discloses_only_to_them_and_to_those_who_see_it(api):
    api.apply_setup({"queues": [{"name": "managers", "delegates": ["controllers"]}]})
    with pytest.raises(InvalidInputError, match="sam cannot be added"):
        add(api, api.propose())
    assert [add(api, api.propose(), name)["assignee"] for name in ("omar", "max", "ada")] == ["omar", "max", "ada"]


def test_only_a_decider_of_the_current_step_adds_to_a_pending_action(api):
    for proposal, username in ((api.propose(), "ada"), (api.decide(api.propose(60000)), "max")):
        with pytest.raises(ForbiddenError, match="no right to decide"):
            add(api, proposal, by=username)
    with pytest.raises(ForbiddenError, match="No approver can be added"):
        add(api, api.propose(question="Which account?"))
    with pytest.raises(ConflictError, match="no longer possible"):
        add(api, api.decide(api.propose()))


@pytest.mark.parametrize("amount", [10, 8000, 60000])
def test_added_step_survives_a_revision(api, amount):
    revised = revise(api, api.decide(add(api, api.propose()), "sam"), amount=amount)
    assert (revised["state"], revised["assignee"]) == ("pending", "sam")
    assert get_route(api, revised) == ["sam", "managers", *(["controllers"] if amount == 60000 else [])]


def test_added_approver_must_approve_an_edit(api):
    edited = api.edit(api.decide(add(api, api.propose()), "sam"), amount=8000)
    assert (edited["state"], edited["assignee"]) == ("pending", "sam")
    assert api.claim(api.decide(edited, "sam"))["arguments"]["amount"] == 8000


def test_added_step_survives_a_stricter_policy_at_the_claim(api):
    proposal = api.decide(api.decide(add(api, api.propose()), "sam"))
    api.update_action(rules=[{"name": "all", "then": "review", "steps": [{"queue": "controllers"}]}])
    api.claim(proposal, expect=409)
    assert get_route(api, proposal) == ["sam", "managers", "controllers"]
    api.claim(api.decide(proposal, "omar"))


def test_added_step_survives_reassignment_and_replaces_no_approver(api, apply_and_commit):
    create_organisation(api)
    proposal = propose_expense(api)
    with pytest.raises(InvalidInputError, match="lena already has a step"):
        add(api, proposal, "lena", by="tom")
    api.decide(add(api, proposal, "vera", by="tom"), "vera")
    apply_and_commit(cost_centres=[{"code": "D03", "owner": "vera"}])
    assert get_route(api, proposal) == ["vera", "tom", "managers"]
    api.claim(api.decide(api.decide(proposal, "tom"), "mei"))


def test_timeout_expires_the_proposal_and_reopening_keeps_the_step(api, advance_time, admin_pages):
    proposal = add(api, api.propose())
    assert "It expires on" in admin_pages.open_detail(proposal).text
    advance_time(days=30)
    assert api.get_proposal(proposal)["state"] == "expired"
    api.post_operation("sam", "reopen", proposal, 403)
    assert api.post_operation("expense-bot", "reopen", proposal)["assignee"] == "sam"
    assert get_route(api, proposal) == ["sam", "managers"]


def test_deactivation_makes_the_proposal_stuck_and_removes_no_step(api, apply_and_commit, admin_pages):
    proposal = add(api, api.propose())
    apply_and_commit(users=[{"username": "sam", "active": False}])
    text = admin_pages.open_detail(proposal).text
    assert "sam can no longer decide it. mei, who added them, can remove them." in text
    assert "sam, who was added as an approver, could no longer decide it" in text
    api.decide(proposal, "max", expect=403)
    apply_and_commit(users=[{"username": "sam", "active": True}])
    assert api.get_event_names(proposal)[-2:] == ["stuck", "unstuck"]


def test_revision_that_bars_the_added_approver_removes_no_step(api):
    revised = revise(api, add(api, api.propose()), employee="sam")
    assert (revised["assignee"], api.load_row(revised).stuck) == ("sam", "people")
    api.decide(revised, "sam", expect=403)
    assert remove(api, revised)["assignee"] is None and not api.load_row(revised).stuck


def test_claim_voids_a_deactivated_approvers_vote_and_removal_does_not_approve(api):
    proposal = api.decide(api.decide(add(api, api.propose()), "sam"), "max")
    api.apply_setup({"users": [{"username": "sam", "active": False}]})
    assert api.claim(proposal, expect=409)["proposal"]["assignee"] == "sam"
    removed = remove(api, proposal)
    assert removed["state"] == "pending" and all(decision["void"] for decision in removed["decisions"])
    api.claim(api.decide(proposal, "max"))


def test_only_the_adder_removes_an_approver_who_has_not_approved(api):
    proposal = add(api, api.propose())
    for username in ("max", "sam"):
        with pytest.raises(ForbiddenError, match="Only mei"):
            remove(api, proposal, by=username)
    remove(api, proposal)
    assert get_route(api, proposal) == ["managers"] and not ProposalGrant.objects.exists()
    api.get_proposal(proposal, "sam", expect=404)
    with pytest.raises(ConflictError, match="not an added approver"):
        remove(api, proposal)
    api.decide(add(api, proposal), "sam")
    with pytest.raises(ConflictError, match="sam has already approved"):
        remove(api, proposal)


def test_delegator_removes_the_approver_that_their_deputy_added(api, admin_pages):
    mei, now = api.get_user("mei"), timezone.now()
    period = {"starts_at": now, "ends_at": now + timedelta(days=1)}
    delegation = create_delegation(by=mei, via="admin", absent=mei, deputy=api.get_user("omar"), **period)
    with pytest.raises(InvalidInputError, match="the two of you count as one"):
        add(api, api.propose(), "mei", by="omar")
    proposal = add(api, api.propose(), by="omar")
    end_delegation(by=mei, via="admin", delegation=delegation)
    assert "Added by omar, in place of mei" in admin_pages.open_detail(proposal).text
    assert remove(api, proposal)["assignee"] is None


def test_removal_needs_presence_above_the_threshold(api):
    api.apply_setup({"queues": [{"name": "managers", "reauthenticate_above": {"CNY": 8000}}]})
    proposal = add(api, api.propose())
    assert api.decide(proposal, "sam", expect=403)["code"] == "reauthentication_required"
    with pytest.raises(ForbiddenError, match="accepts an API key only"):
        remove_approver(by=api.get_user("mei"), via="api", proposal_id=proposal["id"], approver="sam")


def test_queue_cannot_take_the_name_of_an_added_step(api):
    name = "approver:added:sam"
    with pytest.raises(InvalidConfigurationError, match="cannot start with"):
        api.apply_setup({"queues": [{"name": name}], "actions": [{"name": "wire", "queue": name}]})
