"""The inbox's scan limit: one index range for each queue, so that a page's cost does not grow with the table."""

import uuid
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import OuterRef, QuerySet, Subquery

from approvals.models import Queue
from common.built_ins import CHANGE_QUEUE
from common.pagination import KeysetPaginator, SortKey

# The maximum rows of each queue that one request scans. If too few match, the page links to the next range.
SCAN_LIMIT = 2000
FIRST_SCAN_MARGIN = 50


@dataclass(frozen=True)
class LimitedScan:
    """`rows` is a range of the index that `paginator` follows, or one for each of `queues`."""

    paginator: KeysetPaginator
    rows: QuerySet
    matching_rows: QuerySet  # The filter that is applied to the scanned rows.
    queues: Collection[str] | None = None
    extra_ids: Collection[uuid.UUID] = ()  # A few rows from other queues.

    @property
    def _scanned_queues(self) -> list[str]:
        return [*(self.queues or ()), CHANGE_QUEUE]  # It has no grants: `matching_rows` selects each user's changes.

    def get_keys(self, after: SortKey | None, limit: int) -> tuple[list[SortKey], SortKey | None]:
        """Return up to `limit` keys past `after`, and the key to resume from if there may be more."""
        paginator, remaining = self.paginator, self.paginator.filter_after(self.rows, after)
        # Most rows match, so a short scan is tried first.
        for scan_size in sorted({min(limit + FIRST_SCAN_MARGIN, SCAN_LIMIT), SCAN_LIMIT}):
            boundary = self._find_boundary(remaining, scan_size)
            scanned = remaining.filter(*paginator.build_filters(boundary, backwards=True)) if boundary else remaining
            matches = (scanned & self.matching_rows).values_list(*paginator.columns)
            querysets = [matches if self.queues is None else matches.filter(queue__in=self._scanned_queues)]
            if self.extra_ids:
                querysets.append(matches.filter(pk__in=self.extra_ids))
            keys, next_key = paginator.get_page(querysets, limit)
            if next_key or not boundary:
                break
        return keys, next_key or boundary

    def _find_boundary(self, rows: QuerySet, scan_size: int) -> SortKey | None:
        """Return the first key at which a queue reaches `scan_size` rows. The only OFFSET is this index-only one."""
        if self.queues is None:
            return self.paginator.find_key_at(rows, scan_size - 1)
        row_ids = self.paginator.order_rows(rows.filter(queue=OuterRef("name"))).values("pk")
        queues = Queue._base_manager.filter(name__in=self._scanned_queues)
        last_ids = queues.values(end=Subquery(row_ids[scan_size - 1 : scan_size]))
        keys = rows.model.objects.filter(pk__in=last_ids).values_list(*self.paginator.columns)
        return (max if self.paginator.descending else min)(keys, default=None)
