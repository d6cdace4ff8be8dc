"""The inbox's four lists, with their filters, search and keyset pagination."""

import contextlib
import re
import uuid
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from urllib.parse import urlencode

from django.core.exceptions import ValidationError
from django.db.models import Q, QuerySet
from django.urls import reverse
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from agents.http import AdminRequest
from agents.models import Agent
from approvals import digests, permissions
from approvals.admin.fields import parse_number_input
from approvals.admin.proposals.pagination import SCAN_LIMIT, LimitedScan
from approvals.masking import attach_masks, get_mask
from approvals.models import PRIORITIES, Decision, Proposal, Queue, State
from approvals.policy import versions
from approvals.policy.schema import Policy
from approvals.policy.summaries import get_action_title
from approvals.policy.values import MAX_AMOUNT
from approvals.templatetags.proposals import PRIORITY_LABELS, get_detail_url
from common.db.fields import compute_magnitude
from common.pagination import KeysetPaginator, SortKey

PAGE_SIZE = 30
MAX_WAITING_COUNT = 200
MAX_SEARCH_TERMS = 6
TABS = {
    "mine": gettext_lazy("For me"),
    "queues": gettext_lazy("My queues"),
    "decided": gettext_lazy("Decided"),
    "all": gettext_lazy("All"),
}
SEARCH_FIELDS = ("summary", "counterparty", "key", "run", "requested_by", "question")
NOT_IN_JSON_KEY_PATTERN = r'(?![^"\\]*":)'
# The arguments and the question are not deferred, because masking a stored summary reads them.
DEFERRED_FIELDS = ("checkpoint_json", "result_json", "description", "reason", "answer_schema")
BY_INBOX_RANK = KeysetPaginator(("inbox_rank", "id"))
NEWEST_FIRST = KeysetPaginator(descending=True)


@dataclass
class ChangeListPage:
    rows: list[Proposal]
    next_cursor: str = ""
    reached_scan_limit: bool = False
    exact_matches: list[Proposal] = field(default_factory=list)
    scan_limit: int = SCAN_LIMIT


class ProposalChangeList:
    """The list that a request's query string selects. Links preserve it, so the list stays beside a detail page."""

    tabs = list(TABS.items())

    def __init__(self, request: AdminRequest) -> None:
        self.user = request.user
        self.permissions = permissions.UserPermissions(self.user)
        params = {name: value.strip()[:200] for name, value in request.GET.dict().items()}
        default_tab = "all" if not self.permissions.granted_queues and self.user.is_auditor else "mine"
        self.tab = params["tab"] if params.get("tab") in TABS else default_tab
        self.is_mine = self.tab == "mine"
        self.search, self.cursor = params.get("q", ""), params.get("after", "")
        self.search_terms = self.search.split()[:MAX_SEARCH_TERMS]
        self.filters = {name: params[name] for name in ("queue", "action", "state", "priority") if params.get(name)}
        link_params = {"tab": "" if self.tab == default_tab else self.tab, "q": self.search, **self.filters}
        self.first_page_query = urlencode({name: value for name, value in link_params.items() if value})
        self.query = "&".join(filter(None, [self.first_page_query, self.cursor and urlencode({"after": self.cursor})]))
        self.url_suffix = f"?{self.query}" if self.query else ""

    def build_url(self, proposal: Proposal | None) -> str:
        """Return the URL of the detail page of `proposal`, or of the inbox for None, with this list's query."""
        return (get_detail_url(proposal) if proposal else reverse("admin:index")) + self.url_suffix

    @cached_property
    def policy(self) -> Policy:
        return versions.get_current_version().policy

    @cached_property
    def visible_proposals(self) -> QuerySet[Proposal]:
        return self.permissions.get_visible_proposals()

    @cached_property
    def queues(self) -> list[str]:
        all_queues = Queue.objects.values_list("name", flat=True)
        return sorted(all_queues if self.user.is_auditor else self.permissions.viewing_queues)

    def get_filter_menus(self) -> list[tuple[str, str, object, str]]:
        """Return (parameter, label, choices, selected value) for each filter."""
        menus: list[tuple[str, str, object]] = [
            ("queue", _("Queue"), [(name, name) for name in self.queues]),
            ("action", _("Action"), [(action.name, get_action_title(action)) for action in self.policy.actions]),
            ("state", _("State"), State.choices),
            ("priority", _("Priority"), list(PRIORITY_LABELS.items())),
        ]
        return [(name, label, choices, self.filters.get(name, "")) for name, label, choices in menus]

    @cached_property
    def page(self) -> ChangeListPage:
        return self.get_page(PAGE_SIZE)

    def get_page(self, size: int) -> ChangeListPage:
        if self.is_mine and size <= MAX_WAITING_COUNT and not (self.search or self.filters or self.cursor):
            keys, next_key = self._waiting_keys  # Shared with the waiting count, which saves the queries.
            keys, next_key = keys[:size], keys[size - 1] if len(keys) > size else next_key
        else:
            keys, next_key = self._build_scan().get_keys(self._parse_cursor(), size)
        page = ChangeListPage(self._load_proposals(keys), "_".join(map(str, next_key or ())))
        page.reached_scan_limit = bool(next_key) and len(keys) < size
        if self.search and not self.cursor:
            page.exact_matches = self._find_exact_matches(excluded=page.rows)
        attach_masks([*page.rows, *page.exact_matches], self.policy)
        page.rows = [row for row in page.rows if not self._is_hidden_match(row)]
        return page

    def _is_hidden_match(self, proposal: Proposal) -> bool:
        """Return whether the search found `proposal` only by a part of a secret."""
        if not (self.search and (mask := get_mask(proposal)).has_secrets):
            return False
        text = "\n".join(getattr(proposal, column) or "" for column in (*SEARCH_FIELDS, "arguments_json"))
        return any(mask.is_hidden_match(term, text) for term in self.search_terms)

    def get_next_proposal(self, proposal: Proposal) -> Proposal | None:
        """Return the proposal after `proposal` in the inbox, or else the first, so that skipped ones come last."""
        if self.tab not in ("mine", "queues"):
            return None
        scan = self._build_open_scan(self.permissions.deciding_queues, self._inbox_proposals)
        start_keys = [] if proposal.inbox_rank is None else [(proposal.inbox_rank, proposal.id)]
        for start_key in [*start_keys, None]:
            keys, _next_key = scan.get_keys(start_key, 2)
            if other_ids := [key[-1] for key in keys if key[-1] != proposal.id]:
                return Proposal.objects.only("id").get(id=other_ids[0])
        return None

    def format_waiting_count(self) -> str:
        """Return the size of the user's inbox, with a plus sign if the count stopped at a limit."""
        keys, next_key = self._waiting_keys
        return f"{len(keys)}{'+' if next_key else ''}"

    @cached_property
    def _inbox_proposals(self) -> QuerySet[Proposal]:
        return permissions.get_inbox_proposals(self.permissions)

    @cached_property
    def _waiting_keys(self) -> tuple[list[SortKey], SortKey | None]:
        """The keys of the user's inbox, regardless of the search and the filters."""
        rows, extra_ids = Proposal.objects.filter(inbox_rank__gte=0), self.permissions.get_handed_over_ids()
        scan = LimitedScan(BY_INBOX_RANK, rows, self._inbox_proposals, self.permissions.deciding_queues, extra_ids)
        return scan.get_keys(None, MAX_WAITING_COUNT)

    def _build_scan(self) -> LimitedScan:
        if self.tab == "decided":
            decisions = Decision.objects.filter(self._build_search_filter("proposal__"))
            return LimitedScan(NEWEST_FIRST, Decision.objects.filter(by=self.user), decisions)
        if self.is_mine:
            return self._build_open_scan(self.permissions.deciding_queues, self._inbox_proposals)
        if self.tab == "queues":
            return self._build_open_scan(self.queues, self.visible_proposals)
        matching_rows = self.visible_proposals.filter(self._build_search_filter())
        if "state" in self.filters:
            return LimitedScan(NEWEST_FIRST, Proposal.objects.filter(state=self.filters["state"]), matching_rows)
        queues, extra_ids = self._filter_queues(self.queues), self.permissions.get_handed_over_ids()
        return LimitedScan(NEWEST_FIRST, Proposal.objects.all(), matching_rows, queues, extra_ids)

    def _build_open_scan(self, queues: Iterable[str], proposals: QuerySet[Proposal]) -> LimitedScan:
        """Return the scan of `queues` for the open `proposals` that match the search and the filters."""
        priority = self.filters.get("priority")
        # A rank's top byte is its priority, so the scan can start where that priority does.
        min_rank = PRIORITIES.index(priority) << 56 if priority in PRIORITIES else 0
        rows = Proposal.objects.filter(inbox_rank__gte=min_rank)
        matching_rows, extra_ids = proposals.filter(self._build_search_filter()), self.permissions.get_handed_over_ids()
        return LimitedScan(BY_INBOX_RANK, rows, matching_rows, self._filter_queues(queues), extra_ids)

    def _filter_queues(self, queues: Iterable[str]) -> list[str]:
        return [name for name in queues if name == self.filters.get("queue", name)]

    def _parse_cursor(self) -> SortKey | None:
        """Return the sort key in `cursor`; None, meaning the first page, if it is malformed."""
        parts = self.cursor.split("_")
        with contextlib.suppress(ValueError):
            if self.tab == "decided":
                return (int(parts[0][:18]),)
            return (uuid.UUID(parts[0]),) if self.tab == "all" else (int(parts[0][:18]), uuid.UUID(parts[-1]))
        return None

    def _load_proposals(self, keys: list[SortKey]) -> list[Proposal]:
        ids = [key[-1] for key in keys]
        if self.tab == "decided":
            ids = list(Decision.objects.filter(id__in=ids).order_by("-id").values_list("proposal_id", flat=True))
        proposals = Proposal.objects.defer(*DEFERRED_FIELDS).in_bulk(ids)
        return [proposals[proposal_id] for proposal_id in dict.fromkeys(ids)]

    def _build_search_filter(self, prefix: str = "") -> Q:
        search_filter = Q(**{f"{prefix}{name}": value for name, value in self.filters.items()})
        for term in self.search_terms:
            term_filter = Q(*((f"{prefix}{column}__icontains", term) for column in SEARCH_FIELDS), _connector=Q.OR)
            # Match argument values, not names. `icontains` comes first, since it is much faster than `iregex`.
            lookups = {"icontains": term, "iregex": re.escape(term) + NOT_IN_JSON_KEY_PATTERN}
            term_filter |= Q(*((f"{prefix}arguments_json__{lookup}", value) for lookup, value in lookups.items()))
            with contextlib.suppress(ValidationError):
                if abs(amount := parse_number_input(term)) < MAX_AMOUNT:
                    term_filter |= Q(**{f"{prefix}magnitude": compute_magnitude(amount)})
            search_filter &= term_filter
        return search_filter

    def _find_exact_matches(self, excluded: list[Proposal]) -> list[Proposal]:
        """Return the visible proposals that `search` identifies exactly; being indexed, these need no scan limit."""
        text, proposals = self.search, Proposal.objects
        reference_keys = [
            digests.compute_reference_key(action.name, text) for action in self.policy.actions if action.reference
        ]
        counterparty_keys = {digests.compute_counterparty_key(parts) for parts in ([text], text.split(","))}
        lookups = [
            proposals.filter(agent__in=Agent.objects.values("name"), key=text),
            proposals.filter(run=text),
            *(proposals.filter(match_key=key).order_by("-counted_at") for key in reference_keys),
            *(proposals.filter(counterparty_key=key).order_by("-counted_at") for key in counterparty_keys),
        ]
        with contextlib.suppress(ValueError):
            lookups.append(proposals.filter(id=uuid.UUID(text.rstrip("/")[-36:])))
        first, *others = (proposals.filter(id__in=lookup.values("id")[:100]).values_list("id") for lookup in lookups)
        ids = {proposal_id for (proposal_id,) in first.union(*others)} - {row.id for row in excluded}
        matches = self.visible_proposals.filter(id__in=ids).defer(*DEFERRED_FIELDS)
        return sorted(matches, key=lambda row: row.id, reverse=True)[:PAGE_SIZE]
