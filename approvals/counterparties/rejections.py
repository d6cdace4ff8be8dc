"""Recognize an invoice that a user turned down, under any action and in any line of a payment run."""

from django.db import models

from approvals.models import PaymentLine, Proposal, RejectionKey
from common.db.statements import Param, PreparedQuery, insert_row

_LINES_QUERY = PreparedQuery(lambda: PaymentLine.objects.filter(proposal=Param("proposal", models.UUIDField)))


def get_invoice_key(line: PaymentLine) -> str | None:
    has_invoice = line.is_payment and line.name_key and line.variant_key
    return f"invoice:{line.name_key}:{line.variant_key}:{line.is_credit:d}" if has_invoice else None


def record_rejected_invoices(proposal: Proposal) -> None:
    for key in filter(None, set(map(get_invoice_key, _LINES_QUERY.fetch_objects(proposal=proposal.id)))):
        insert_row(RejectionKey(key=key, proposal_id=proposal.id))
