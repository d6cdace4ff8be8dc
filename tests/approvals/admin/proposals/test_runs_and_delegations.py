from datetime import UTC, datetime, timedelta

import time_machine
from django.utils import timezone

from approvals.models import Delegation, Proposal
from approvals.services.delegation import create_delegation


def test_run_page_lists_steps_in_order_and_cancels_open_ones(api, admin_pages):
    paid = api.pay(6000, run="r", claim={"employee": "Ann"})
    waiting = api.propose(run="r", claim={"employee": "Bo"})
    api.propose(run="r", agent="other-bot", claim={"employee": "Cy"})
    page = admin_pages.open_detail(waiting, page="run/")
    positions = [page.text.index(text) for text in ("to Ann", "mei approved it", paid["result"]["transfer"], "to Bo")]
    assert positions == sorted(positions) and "to Cy" not in page.text
    assert "1 proposal is cancelled." in page.press_button("Cancel the open", comment="Stop.").text
    assert api.get_proposal(waiting)["state"] == "cancelled"


def test_rollback_page_lists_plan_and_rejects_stale_digest(api, admin_pages):
    first = api.pay(run="r", claim={"employee": "Ann"})
    api.pay(run="r", action="send_mail", arguments={"to": "x"})
    stale = admin_pages.open_detail(first, page="run/rollback/")
    last = api.pay(run="r", claim={"employee": "Bo"})
    assert stale.press_button("Ask for the rollback", comment="Wrong month.").status == 409

    page = admin_pages.open_detail(first, page="run/rollback/")
    positions = [page.text.index(text) for text in ("to Bo", "to Ann", "Cannot be undone", "Send mail")]
    assert positions == sorted(positions)
    page.press_button("Ask for the rollback", comment="Wrong month.")
    assert str(Proposal.objects.get(compensates__isnull=False).compensates_id) == last["id"]


def test_failed_rollback_shows_warning_on_original(api, admin_pages):
    paid = api.pay()
    admin_pages.open_detail(paid, page="rollback/").press_button("Ask for the rollback", comment="Paid twice.")
    compensation = {"id": str(Proposal.objects.get(compensates=paid["id"]).id), "agent": "expense-bot"}
    detail = admin_pages.open_detail(compensation, "omar")
    assert "This undoes an earlier action." in detail.text
    detail.press_button("Approve")
    api.file_receipt(api.claim(compensation), "failed")
    assert "A rollback failed, so this still stands." in admin_pages.open_detail(paid).text


def test_hand_over_recipient_decides_on_behalf_of_giver(api, admin_pages):
    api.add_delegate("sam")
    proposal = api.propose()
    error_page = admin_pages.open_detail(proposal).press_button("Hand over", to="samm", comment="You know this client.")
    assert error_page.status == 422 and "no active colleague named “samm”" in error_page.text
    error_page.press_button("Hand over", to=" Sam@example.com ")
    inbox = admin_pages.open_page("sam")
    assert "You know this client." in inbox.text and "You decide in place of mei." in inbox.text
    inbox.press_button("Approve CNY")
    assert "sam, in place of mei" in admin_pages.open_detail(proposal).text


@time_machine.travel(datetime(2027, 3, 1, 2, tzinfo=UTC))
def test_delegation_spans_whole_days_in_user_time_zone_and_can_be_ended(api, admin_pages):
    api.add_delegate("sam")
    proposal = api.propose()
    admin_pages.open_page(path="preferences/").press_button("Save", time_zone="Asia/Shanghai")
    form = admin_pages.open_page(path="covers/")
    assert "must end after it starts" in form.press_button("Arrange", deputy="sam", ends_at="2027-02-01").text
    assert "Nobody here is called “samm”" in form.press_button("Arrange", deputy="samm", ends_at="2027-03-02").text
    list_page = form.press_button("Arrange", deputy="sam", absent="omar", ends_at="2027-03-02")
    delegation = Delegation.objects.get()
    assert (delegation.absent.username, delegation.ends_at) == ("mei", datetime(2027, 3, 2, 16, tzinfo=UTC))
    assert admin_pages.open_page("sam").row_ids == [proposal["id"]]
    list_page.press_button("End cover")
    assert admin_pages.open_page("sam").row_ids == []


def test_delegation_rejects_self_as_deputy_and_ending_by_other_user(api, admin_pages):
    api.add_delegate("sam")
    tomorrow = timezone.localdate() + timedelta(days=1)
    form = admin_pages.open_page("pat", "covers/")
    assert form.press_button("Arrange", absent="mei", deputy="pat", ends_at=tomorrow).status == 422
    form.press_button("Arrange", absent="mei", deputy="sam", ends_at=tomorrow)
    assert api.create_admin_client("omar").post(f"/admin/covers/{Delegation.objects.get().pk}/end/").status_code == 403
    assert Delegation.objects.count() == 1


def test_deputy_inbox_excludes_proposals_that_absent_user_cannot_decide(api, admin_pages):
    api.add_delegate("sam")
    api.update_action(rules=[{"name": "two", "then": "review", "steps": [{"queue": "managers", "quorum": 2}]}])
    api.apply_setup({"users": [{"username": "ada", "groups": ["managers"]}]})
    barred, voted, decidable = api.propose(requested_by="mei"), api.propose(), api.propose()
    api.decide(voted, "mei")
    for deputy in ("sam", "max"):
        admin_pages.open_page(path="covers/").press_button(
            "Arrange", deputy=deputy, ends_at=timezone.localdate() + timedelta(days=1)
        )
    assert admin_pages.open_page("sam").row_ids == [decidable["id"]]
    assert admin_pages.open_page("max").row_ids == [barred["id"], voted["id"], decidable["id"]]  # By max's own grant.


def test_deputy_is_warned_when_vote_would_block_later_step(api, admin_pages):
    now = timezone.now()
    mei, omar = api.get_user("mei"), api.get_user("omar")
    create_delegation(by=mei, via="admin", absent=mei, deputy=omar, starts_at=now, ends_at=now + timedelta(days=1))
    large, usual = api.propose(60000), api.propose()
    assert "too few remain in controllers" in admin_pages.open_detail(large, "omar").text
    assert not any("needed later" in admin_pages.open_detail(*args).text for args in ((large, "max"), (usual, "omar")))
    api.decide(large, "omar")
    assert "controllers: 1 proposal is stuck for want of people" in admin_pages.open_page("pat", "policy/").text


def test_compensation_shows_original_requester_and_queue(api, admin_pages):
    paid = api.pay(1200, claim={"employee": "Li Si"})
    compensation = api.post_operation("mei", "rollback", paid, comment="Paid in error.")
    assert compensation["summary"] == "Reclaim a paid expense: “Pay CNY 1,200.00 to Li Si for travel”"
    detail = admin_pages.open_detail(compensation, "omar").text
    assert "Asked of expense-bot by mei" in detail and "What the agent says" not in detail
    original = admin_pages.open_detail(paid).text
    assert "waits for someone in controllers" in original and "Roll back…" not in original


def test_run_rollback_shows_requester_on_every_step(api, admin_pages):
    first, _second = api.pay(run="r"), api.pay(run="r")
    [compensation] = api.send_request("mei", "POST", "runs/r/rollback")["results"]
    api.claim(api.decide(compensation, "omar"))
    api.file_receipt(compensation)
    next_compensation = Proposal.objects.get(compensates=first["id"])
    assert "Asked of expense-bot by mei" in admin_pages.open_detail({"id": next_compensation.id}, "omar").text
    assert "undone with its run, as mei asked" in admin_pages.open_detail(first).text


def test_delegation_list_rejects_lookups_on_user_fields(api):
    response = api.create_admin_client("mei").get("/admin/covers/", {"deputy__email__startswith": "s"})
    assert response.status_code == 400
