"""Give existing proposals their ledger lines, counterparties and known accounts."""

from collections.abc import Iterator
from typing import Any

from django.db import migrations
from django.db.models import Exists, F, OuterRef, Q

from sayso import exactjson

BATCH_SIZE = 500
NOT_LIVE_STATES = ("rejected", "expired", "cancelled", "failed", "rolled_back")


def build_lines(proposal: Any, policy: Any) -> list[Any]:
    """Return unsaved lines. Where the arguments are erased or no longer mapped, the proposal's digests stand in."""
    # The keys must equal those that the running code looks up, so its functions compute them. They make no query.
    from approvals.counterparties import lines
    from approvals.models import PaymentLine
    from approvals.policy.payments import read_payments
    from audit.masking.mask import Mask

    action, arguments = policy.get_action(proposal.action), exactjson.loads(proposal.arguments_json)
    built = lines.build_lines(action, arguments, read_payments(action, arguments), Mask(action.sensitive, [arguments]))
    line, *other_lines = built or [PaymentLine(action=proposal.action, is_payment=proposal.match_key is not None)]
    if not other_lines and proposal.amount is not None:
        line.amount, line.magnitude, line.is_credit = proposal.amount, proposal.magnitude, proposal.amount < 0
        line.currency = proposal.currency
    if not line.name_key:
        line.counterparty_id = line.name_key = proposal.counterparty_key
        line.payee_key, line.name = proposal.payee_key, proposal.counterparty
    if not line.reference_key:
        has_lost_reference = (proposal.erased_at or not action.amount) and proposal.match_key != proposal.first_key
        line.reference_key = line.lookup_key = proposal.former_key or (
            proposal.match_key if has_lost_reference else None
        )
    result = built or [line]
    for line in result:
        line.proposal_id, line.counted_at, line.is_unreviewed = proposal.id, proposal.counted_at, not proposal.steps
        line.is_payment &= proposal.compensates_id is None
        line.is_live = proposal.state not in NOT_LIVE_STATES or (
            proposal.reported_done and proposal.state != "rolled_back"
        )
    return result


def iter_batches(proposals: Any) -> Iterator[list[Any]]:
    batch = list(proposals.order_by("id")[:BATCH_SIZE])
    while batch:
        yield batch
        batch = list(proposals.filter(id__gt=batch[-1].id).order_by("id")[:BATCH_SIZE])


def store_lines(apps: Any, schema_editor: Any) -> None:
    from approvals.policy.schema import Policy

    def get_rows(name: str) -> Any:
        return apps.get_model("approvals", name).objects.using(schema_editor.connection.alias)

    version = get_rows("PolicyVersion").order_by("number").last()
    policy = Policy.model_validate(exactjson.loads(version.document)) if version else Policy()
    proposals = get_rows("Proposal").filter(Q(match_key__isnull=False) | Q(counterparty_key__isnull=False))
    stored_lines, records, names = get_rows("PaymentLine"), get_rows("Counterparty"), get_rows("CounterpartyName")
    attnames = [field.attname for field in stored_lines.model._meta.concrete_fields]
    name_by_key: dict[str, str] = {}
    first_seen_by_key: dict[str, Any] = {}
    for batch in iter_batches(proposals.defer("checkpoint_json", "result_json")):
        lines = [line for proposal in batch for line in build_lines(proposal, policy)]
        for line in (line for line in lines if line.name_key):
            name_by_key[line.name_key] = name_by_key.get(line.name_key) or line.name
            first_seen_by_key.setdefault(line.name_key, line.counted_at)
        stored_lines.bulk_create(
            stored_lines.model(**{name: getattr(line, name) for name in attnames}) for line in lines
        )
    records.bulk_create(
        (records.model(id=key, name=name, created_at=first_seen_by_key[key]) for key, name in name_by_key.items()),
        BATCH_SIZE,
    )
    names.bulk_create(
        (names.model(key=key, counterparty_id=key, text=name) for key, name in name_by_key.items()), BATCH_SIZE
    )
    store_accounts(get_rows)
    store_invoice_rejections(get_rows)


def store_accounts(get_rows: Any) -> None:
    """Store each account that a user approved a payment to, each counterparty's first paid one, and the rejected."""
    from approvals.counterparties.accounts import get_rejection_keys

    decisions = get_rows("Decision").filter(proposal=OuterRef("proposal"), void=False)
    lines = get_rows("PaymentLine").filter(account_key__isnull=False, is_payment=True)
    get_rows("Proposal").filter(id__in=lines.values("proposal")).update(has_unconfirmed_account=True)
    decided_lines = lines.annotate(is_decided=Exists(decisions)).order_by("counted_at")
    stored_accounts, rejections = get_rows("KnownAccount"), get_rows("RejectionKey")
    accounts: dict[tuple[str, str], Any] = {}
    known_counterparty_ids = set()
    for line in decided_lines.filter(counterparty__isnull=False).annotate(state=F("proposal__state")).iterator():
        is_approved = line.is_decided and line.state in ("approved", "executing", "unknown", "succeeded", "taken_over")
        if is_approved or (line.state == "succeeded" and line.counterparty_id not in known_counterparty_ids):
            known_counterparty_ids.add(line.counterparty_id)
            account = stored_accounts.model(key=line.account_key, suffix=line.account_suffix, known_at=line.counted_at)
            account.counterparty_id, account.proposal_id = line.counterparty_id, line.proposal_id
            accounts.setdefault((line.counterparty_id, line.account_key), account).source = (
                "approval" if is_approved else "first_payment"
            )
    stored_accounts.bulk_create(accounts.values(), BATCH_SIZE)
    rejected_lines = lines.filter(Exists(decisions.filter(type="reject"))).exclude(
        proposal__flags__contains="duplicate"
    )
    rejections.bulk_create(
        rejections.model(key=key, proposal_id=line.proposal_id, at=line.counted_at)
        for line in rejected_lines
        for key in get_rejection_keys(line)
    )


def store_invoice_rejections(get_rows: Any) -> None:
    from approvals.counterparties.rejections import get_invoice_key

    rejections = get_rows("RejectionKey")
    is_rejected = Exists(get_rows("Decision").filter(proposal=OuterRef("proposal"), type="reject"))
    rejections.bulk_create(
        rejections.model(key=key, proposal_id=line.proposal_id, at=line.counted_at)
        for line in get_rows("PaymentLine").filter(is_rejected)
        if (key := get_invoice_key(line))
    )


def delete_lines(apps: Any, schema_editor: Any) -> None:
    for name in ("DuplicateDismissal", "PaymentLine", "KnownAccount", "CounterpartyName", "Counterparty"):
        apps.get_model("approvals", name).objects.using(schema_editor.connection.alias).all().delete()


class Migration(migrations.Migration):
    dependencies = [("approvals", "0008_counterparties")]

    operations = [migrations.RunPython(store_lines, delete_lines)]
