"""Reminders, escalation, expiry and the release of holds."""


def test_pending_proposal_is_reminded_then_escalated_with_a_full_timeout_then_expired(api, monday, advance_time):
    proposal = api.propose()
    advance_time(days=2)
    advance_time(days=5)  # The next Monday.
    assert api.get_proposal(proposal)["queue"] == "controllers"
    api.decide(proposal, "mei", expect=403)
    advance_time(days=2, hours=23)
    assert api.get_proposal(proposal)["state"] == "pending"
    advance_time(hours=2)
    assert api.get_event_names(proposal) == ["created", "reminded", "escalated", "reminded", "expired"]


def test_deadlines_are_enforced_without_jobs(api, advance_time):
    approved, pending = api.decide(api.propose()), api.propose(action="restart", arguments={})
    advance_time(days=8, jobs=False)
    assert api.get_proposal(approved)["state"] == "approved", "a GET changes nothing"
    api.claim(approved, expect=409)
    api.decide(pending, expect=409)
    assert api.get_proposal(approved)["state"] == api.get_proposal(pending)["state"] == "expired"


def test_hold_is_released_by_a_job_or_a_decider_but_not_by_a_claim(api, advance_time):
    api.update_action(rules=[{"name": "undo window", "then": "hold", "for": "10m", "overrides_risk": True}])
    released_by_job, released_by_user, rejected = (api.propose() for _ in range(3))
    api.edit(released_by_user, expect=409, amount=1)
    api.claim(api.decide(released_by_user))
    assert api.decide(rejected, type="reject")["state"] == "rejected"
    advance_time(minutes=11, jobs=False)
    assert api.claim(released_by_job, expect=409)["proposal"]["state"] == "held"
    advance_time(seconds=1)
    api.claim(released_by_job)


def test_reopen_requires_review_and_voids_votes(api, advance_time):
    auto_approved, approved = api.propose(100), api.decide(api.propose())
    advance_time(days=8)
    assert api.post_operation("expense-bot", "reopen", auto_approved)["state"] == "pending"
    reopened = api.post_operation("mei", "reopen", approved)
    assert (reopened["state"], reopened["key"], reopened["decisions"][0]["void"]) == ("pending", approved["key"], True)
    api.post_operation("mei", "reopen", approved, 409)


def test_missing_receipt_leaves_the_state_unknown_until_resolved(api, advance_time):
    proposal = api.propose(100, claimant="first")
    advance_time(minutes=10)
    api.post_operation("expense-bot", "renew", proposal, claimant="first")
    api.post_operation("expense-bot", "renew", proposal, 409, claimant="second")
    advance_time(minutes=10)
    assert api.get_proposal(proposal)["state"] == "executing"
    advance_time(minutes=10)
    advance_time(days=400)
    assert api.claim(proposal, expect=409)["proposal"]["state"] == "unknown"
    api.post_operation("expense-bot", "reopen", proposal, 409)
    api.post_operation("ada", "resolve", proposal, 403, outcome="failed")
    resolved = api.post_operation(
        "mei", "resolve", proposal, outcome="succeeded", result={"bank": "T-9"}, comment="Paid."
    )
    assert resolved["result"] == {"bank": "T-9"}


def test_cancel_run_cancels_only_unclaimed_proposals(api):
    run = "ticket/381"
    unclaimed = [api.propose(run=run), api.propose(100, run=run)]
    running, other_agents_proposal = (
        api.propose(100, run=run, claimant="first"),
        api.propose(run=run, agent="other-bot"),
    )
    assert api.send_request("mei", "POST", "runs/ticket%2F381/cancel", expect=422)["field"] == "agent"
    cancelled = api.send_request("expense-bot", "POST", "runs/ticket%2F381/cancel", {"comment": "Closed."})["results"]
    assert [proposal["id"] for proposal in cancelled] == [proposal["id"] for proposal in unclaimed]
    assert (api.get_proposal(running)["state"], api.get_proposal(other_agents_proposal)["state"]) == (
        "executing",
        "pending",
    )
