"""Keyset pagination: a page starts past the sort key of the previous page's last row, so no COUNT query runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from django.db.models import Q, QuerySet

RowT = TypeVar("RowT")
SortKey = tuple[Any, ...]


@dataclass(frozen=True)
class KeysetPaginator:
    """Paginates in the order of `columns`, whose values are a row's sort key."""

    columns: tuple[str, ...] = ("id",)
    descending: bool = False

    def get_page(
        self, querysets: Iterable[QuerySet[Any, RowT]], limit: int, after: SortKey | None = None
    ) -> tuple[list[RowT], SortKey | None]:
        """Return the first `limit` distinct rows past `after`, and the key to resume from if there are more.

        Each of `querysets` is one query, run in the order given, so that each can use its own index.
        """
        remaining = (self.order_rows(self.filter_after(queryset, after))[: limit + 1] for queryset in querysets)
        rows = sorted({row for queryset in remaining for row in queryset}, key=self._get_key, reverse=self.descending)
        return rows[:limit], self._get_key(rows[limit - 1]) if len(rows) > limit else None

    def find_key_at(self, rows: QuerySet, offset: int) -> SortKey | None:
        """Return the key at `offset` in `rows`, or None if they end before it. An index on `columns` covers this."""
        return next(iter(self.order_rows(rows).values_list(*self.columns)[offset : offset + 1]), None)

    def order_rows(self, rows: QuerySet) -> QuerySet:
        return rows.order_by(*(f"-{column}" if self.descending else column for column in self.columns))

    def filter_after(self, rows: QuerySet, key: SortKey | None) -> QuerySet:
        return rows.filter(*self.build_filters(key)) if key else rows

    def build_filters(self, key: SortKey, *, backwards: bool = False) -> tuple[Q, Q]:
        """Return two filters that together match the rows past `key` or, if `backwards`, up to and including it.

        The first bounds only the first column, which allows an index seek. The second breaks ties on that column.
        """
        operator = "lt" if self.descending != backwards else "gt"
        bound, tie_breaker = Q((f"{self.columns[-1]}__{operator}{'e' if backwards else ''}", key[-1])), Q()
        for column, value in zip(self.columns[-2::-1], key[-2::-1], strict=True):
            tie_breaker = Q((f"{column}__{operator}", value)) | (bound & tie_breaker)
            bound = Q((f"{column}__{operator}e", value))
        return bound, tie_breaker

    def _get_key(self, row: object) -> SortKey:
        return row if isinstance(row, tuple) else tuple(getattr(row, column) for column in self.columns)
