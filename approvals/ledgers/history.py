"""Load the stored rows on which the simulation of a ledger depends."""

from collections import deque
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime, timedelta

from django.apps import apps
from django.db.models import Model

from approvals.counterparties import lines as payment_lines
from approvals.ledgers.lines import build_ledger_entries, build_ledger_lines, find_stored_copies, iter_matching
from approvals.ledgers.reading import Ledger, get_payment_time
from approvals.models import (
    Attachment,
    Declaration,
    KnownAccount,
    PaymentLine,
    PolicyVersion,
    Proposal,
    RejectionKey,
    TotalEntry,
    UnknownOutcomeKey,
)
from approvals.policy import versions
from approvals.services.history import SAME_ARGUMENTS_WINDOW

LONGEST_PERIOD = timedelta(days=367)  # Covers a calendar year.


@dataclass(frozen=True)
class StoredHistory:
    records: list[Model]  # The configuration and the counterparties, as they are now.
    payments: deque[Proposal | PaymentLine | TotalEntry]  # In order of `counted_at`.

    def pop_payments_before(self, moment: datetime) -> Iterator[Model]:
        while self.payments and self.payments[0].counted_at < moment:
            yield self.payments.popleft()


def load_history(ledger: Ledger) -> StoredHistory:
    """Return the configuration, and the payments that can affect a row of `ledger`.

    The stored copies of its own rows are left out, with the accounts that they made known.
    """
    own_lines = build_ledger_lines(ledger)
    payment_lines.resolve_counterparties(own_lines)
    dates = [row.date for row in ledger.rows]
    since, until = _get_window_start(ledger, get_payment_time(min(dates))), get_payment_time(max(dates))
    until += timedelta(seconds=1)
    lines = {line.id: line for line in _iter_related_lines(ledger, own_lines, since, until)}
    copies = list(iter_matching(PaymentLine.objects.all(), "id", find_stored_copies(own_lines).values()))
    for copy in copies:
        lines.pop(copy.id, None)
    copied_proposal_ids = {copy.proposal_id for copy in copies} - {line.proposal_id for line in lines.values()}
    rejections = list(RejectionKey.objects.filter(at__lt=until))
    unknown_outcomes = [key for key in UnknownOutcomeKey.objects.all() if key.proposal_id not in copied_proposal_ids]
    dependents: list[PaymentLine | RejectionKey | UnknownOutcomeKey] = [*lines.values(), *rejections, *unknown_outcomes]
    proposal_ids = {row.proposal_id for row in dependents}
    in_window = Proposal.objects.filter(action__in=_get_counted_actions(ledger), counted_at__range=(since, until))
    proposal_ids |= set(in_window.list_ids()) - copied_proposal_ids
    payments: list[Proposal | PaymentLine | TotalEntry] = [*lines.values(), *_iter_proposals(proposal_ids)]
    payments += _iter_entries(ledger, own_lines, copies, copied_proposal_ids)
    return StoredHistory(
        [*_iter_configuration(), *_iter_accounts(copies), *rejections, *unknown_outcomes],
        deque(sorted(payments, key=lambda payment: payment.counted_at)),
    )


def _get_window_start(ledger: Ledger, first_time: datetime) -> datetime:
    windows = [condition.within for condition in ledger.action.conditions if condition.within]
    lengths = [window if isinstance(window, timedelta) else LONGEST_PERIOD for window in windows]
    return first_time - max([SAME_ARGUMENTS_WINDOW, *lengths])


def _get_counted_actions(ledger: Ledger) -> set[str]:
    return {ledger.action.name, *(name for condition in ledger.action.conditions for name in condition.across)}


def _iter_related_lines(
    ledger: Ledger, own_lines: list[PaymentLine], since: datetime, until: datetime
) -> Iterator[PaymentLine]:
    earlier = PaymentLine.objects.filter(is_live=True, counted_at__lt=until)
    earlier_ids = earlier.values_list("id", flat=True)  # Most lines match in several ways, and are loaded only once.
    ids = set(earlier_ids.filter(action__in=_get_counted_actions(ledger), counted_at__gte=since))
    for field in ("counterparty_id", "lookup_key", "account_key"):
        ids.update(iter_matching(earlier_ids, field, (getattr(line, field) for line in own_lines)))
    return iter_matching(PaymentLine.objects.all(), "id", ids)


def _iter_entries(
    ledger: Ledger, own_lines: list[PaymentLine], copies: list[PaymentLine], copied_proposal_ids: Collection[object]
) -> Iterator[TotalEntry]:
    """Yield the entries of each total per argument or cost centre to which a row adds, except those of `copies`."""
    policy = versions.get_current_version().policy
    keys = (entry.key for entry in build_ledger_entries(ledger, own_lines, policy))
    excluded = {*copied_proposal_ids, *(copy.import_key for copy in copies)}
    for entry in iter_matching(TotalEntry.objects.filter(is_live=True), "key", keys):
        if (entry.proposal_id or entry.import_key) not in excluded:
            yield entry


def _iter_accounts(copies: list[PaymentLine]) -> Iterator[KnownAccount]:
    """Yield the known accounts, except those that one of `copies` made known."""
    origins = {(copy.account_key, copy.counterparty_id, copy.proposal_id or copy.counted_at) for copy in copies}
    for account in KnownAccount.objects.all():
        if (account.key, account.counterparty_id, account.proposal_id or account.known_at) not in origins:
            yield account


def _iter_proposals(proposal_ids: Iterable[object]) -> Iterator[Proposal]:
    """Yield the proposals without their large texts, which no history query reads."""
    omitted = {"checkpoint_json": None, "result_json": None, "description": ""}
    for proposal in iter_matching(Proposal.objects.defer(*omitted), "id", proposal_ids):
        vars(proposal).update(omitted)
        yield proposal


def _iter_configuration() -> Iterator[Model]:
    """Yield the policy in force, and every row of the tables that do not grow with proposals."""
    yield from PolicyVersion.objects.order_by("-number")[:1]
    approvals_models = [
        model
        for model in apps.get_app_config("approvals").get_models(include_auto_created=True)
        if model not in (Proposal, PolicyVersion, Attachment, Declaration)
        and not any(field.related_model is Proposal for field in model._meta.concrete_fields)
    ]
    user_model = apps.get_model("agents.User")
    other_models = map(apps.get_model, ["agents.Agent", "auth.Group", "auth.Permission", "contenttypes.ContentType"])
    for model in [*approvals_models, *other_models, user_model, user_model.groups.through]:
        yield from model._base_manager.all()
