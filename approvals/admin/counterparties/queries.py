"""What the counterparty pages read: search results, accounts with their use, and the payment history."""

from collections.abc import Sequence

from django.db.models import Count, Exists, F, Max, OuterRef, Q, QuerySet
from django.db.models.functions import Lower

from agents.models import User
from approvals.counterparties.lines import compute_account_key, compute_name_key
from approvals.models import AccountSource, Counterparty, CounterpartyName, KnownAccount, PaymentLine, State
from approvals.permissions import UserPermissions
from approvals.policy.values import normalize_name
from common.pagination import KeysetPaginator

HISTORY_PAGE_SIZE = 50
MAX_SEARCH_WORDS = 10
ORDERING = (Lower("name"), "id")

_HISTORY_PAGINATOR = KeysetPaginator(("counted_at", "id"), descending=True)


def can_view_counterparties(user: User) -> bool:
    """Return whether `user` is a policy admin, an auditor, or decides in some queue, possibly as a delegate."""
    if user.is_policy_admin or user.is_auditor:
        return True
    permissions = UserPermissions(user)
    return bool(permissions.own_deciding_queues or permissions.deciding_queues or permissions.get_handed_over_ids())


def compute_search_keys(text: str) -> list[str]:
    return [compute_name_key([text]), compute_account_key(text)]


def search_counterparties(text: str, keys: Sequence[str] = ()) -> QuerySet[Counterparty]:
    """Select by part of a name or alias, a whole account, or its last four characters; or, if given, only by `keys`.

    Without either, select every counterparty whose name is not erased.
    """
    records = Counterparty.objects.order_by(*ORDERING).prefetch_related("names", "accounts")
    if not (text or keys):
        return records.filter(~Q(name="") | Q(is_managed=True))
    words, keys = [] if keys else text.split()[:MAX_SEARCH_WORDS], keys or compute_search_keys(text)
    suffix = normalize_name(text).upper()
    suffix_filter = Q(suffix=suffix) if words and len(suffix) == 4 else Q()
    id_queries: list[QuerySet] = [
        CounterpartyName.objects.filter(key__in=keys),
        KnownAccount.objects.filter(Q(key__in=keys) | suffix_filter),
        PaymentLine.objects.filter(account_key__in=keys),
    ]
    if words:
        # A record's only name is matched on the record itself, which keeps the id list short for a common word.
        ids_with_aliases = CounterpartyName.objects.exclude(key=F("counterparty")).values("counterparty")
        word_filters = [Q(text__icontains=word) for word in words]
        id_queries.append(CounterpartyName.objects.filter(*word_filters, counterparty__in=ids_with_aliases))
    first_ids, *other_ids = (rows.values("counterparty") for rows in id_queries)
    return records.filter(Q(*(Q(name__icontains=word) for word in words)) | Q(id__in=first_ids.union(*other_ids)))


def list_account_rows(record: Counterparty) -> list[dict[str, object]]:
    """Return each `account` of `record`, withdrawn ones last, with its `paid_count` and `last_paid_at`."""
    is_paid = Q(proposal=None) | Q(proposal__state__in=[State.SUCCEEDED, State.TAKEN_OVER])
    paid_lines = record.lines.filter(is_paid, is_payment=True, is_credit=False, account_key__isnull=False)
    totals = paid_lines.values("account_key").annotate(paid_count=Count("id"), last_paid_at=Max("counted_at"))
    totals_by_key = {row["account_key"]: row for row in totals}
    accounts = sorted(record.accounts.all(), key=lambda row: (row.source == AccountSource.WITHDRAWN, row.known_at))
    return [{"account": account, "paid_count": 0, **totals_by_key.get(account.key, {})} for account in accounts]


def get_history_page(record: Counterparty, user: User, after_id: str) -> tuple[list[PaymentLine], int | None]:
    """Return the lines that `user` may see, newest first from the line `after_id`, and the next page's `after_id`."""
    is_visible = Exists(UserPermissions(user).get_visible_proposals().filter(id=OuterRef("proposal")))
    lines = record.lines.filter(Q(proposal=None) | is_visible).prefetch_related("proposal")
    is_valid_id = after_id.isascii() and after_id.isdecimal() and len(after_id) < 19
    after = record.lines.filter(id=after_id).values_list("counted_at", "id").first() if is_valid_id else None
    page, next_key = _HISTORY_PAGINATOR.get_page([lines], HISTORY_PAGE_SIZE, after)
    return page, next_key[1] if next_key else None
