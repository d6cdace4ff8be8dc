"""A legal hold protects every proposal that has a copy of the held content."""

from datetime import timedelta

import pytest
from django.utils import timezone

from approvals.models import Attachment, Proposal
from approvals.services.attachments import store_attachment
from approvals.services.erasure import erase_expired_proposals, erase_proposals
from audit.legal_holds import lift_hold, place_hold
from audit.log import OPERATOR_ACTOR
from common.exceptions import ConflictError
from tests.support.export_files import AUDITOR


def create_refunded_payment(api):
    """Return a payment that has an attachment, its rejected compensation and its successful one."""
    upload = store_attachment(by=api.get_agent(), agent_name="expense-bot", name="invoice.pdf", content=b"%PDF-")
    payment = api.pay(attachments=[str(upload.id)])
    rejected = api.decide(api.post_operation("mei", "rollback", payment), "omar", "reject")
    refund = api.decide(api.post_operation("mei", "rollback", payment), "omar", comment="Agreed after all.")
    return [payment, rejected, api.file_receipt(api.claim(refund))]


def erase_proposal(proposal):
    return erase_proposals(actor=OPERATOR_ACTOR, proposal_ids=[proposal["id"]], reason="Request 14")


@pytest.mark.parametrize("held_index", [0, 2], ids=["payment", "refund"])
@pytest.mark.parametrize(("scope", "field"), [("proposal", "id"), ("action", "action")])
def test_hold_protects_a_payment_and_its_compensations(api, time_machine, held_index, scope, field):
    api.update_action(retain_for="1d")
    api.update_action("reclaim_expense", retain_for="1d")
    proposals = create_refunded_payment(api)
    hold = place_hold(actor=AUDITOR, scope=scope, target=proposals[held_index][field], reason="Matter 12")
    time_machine.move_to(timezone.now() + timedelta(days=30))
    assert erase_expired_proposals() == 0
    for proposal in proposals:
        with pytest.raises(ConflictError, match="Matter 12"):
            erase_proposal(proposal)
    assert not Proposal.objects.exclude(erased_at=None).exists()
    assert Attachment.objects.get().file.read() == b"%PDF-"
    lift_hold(actor=AUDITOR, hold_id=hold.id, reason="Settled")
    assert (erase_expired_proposals(), Attachment.objects.count()) == (3, 0)


def test_hold_on_an_erased_compensation_protects_the_original(api):
    payment, _rejected, refund = create_refunded_payment(api)
    erase_proposal(refund)
    place_hold(actor=AUDITOR, scope="proposal", target=refund["id"], reason="Matter 12")
    with pytest.raises(ConflictError, match="Matter 12"):
        erase_proposal(payment)


def test_hold_on_a_rejection_protects_its_automatic_repeat(api):
    rejected = api.decide(api.propose(run="r"), type="reject")
    repeated = api.propose(run="r", arguments=rejected["arguments"])
    place_hold(actor=AUDITOR, scope="proposal", target=rejected["id"], reason="Matter 12")
    with pytest.raises(ConflictError, match="Matter 12"):
        erase_proposal(repeated)


def test_hold_does_not_protect_an_unrelated_compensation(api, time_machine):
    api.update_action("reclaim_expense", retain_for="1d")
    protected, _other = create_refunded_payment(api), create_refunded_payment(api)
    place_hold(actor=AUDITOR, scope="proposal", target=protected[0]["id"], reason="Matter 12")
    time_machine.move_to(timezone.now() + timedelta(days=2))
    assert erase_expired_proposals() == 2
    assert [api.get_proposal(proposal)["erased"] for proposal in protected] == [False] * 3
