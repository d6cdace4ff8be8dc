"""The admin for the daily counts: the insights page and the geometry of its charts."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Sequence

from django.contrib import admin
from django.http import HttpRequest
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext_lazy as _
from django.views.decorators.http import require_safe
from django_stubs_ext import StrOrPromise

from audit.analytics.insights import Insights, compute_cumulative_counts, load_insights
from audit.analytics.recommendations import build_recommendations, has_high_quick_approval_rate
from audit.flags import FLAG_LABELS
from audit.models import DailyCount
from common.admin import AuditedModelAdmin

PERIOD_CHOICES = {"7": _("7 days"), "30": _("30 days"), "90": _("90 days"), "365": _("A year")}
MAX_ROWS = 50
WAIT_BUCKET_LABELS = [
    *(_("within 10 seconds"), _("within a minute"), _("within 5 minutes"), _("within 15 minutes")),
    *(_("within an hour"), _("within 4 hours"), _("within a day"), _("within 3 days"), _("within a week")),
    _("after more than a week"),
]
Series = Sequence[tuple[tuple[str, ...], StrOrPromise, int]]  # The labels counted, the name and the colour of each.
DECISION_SERIES = [
    (("approved", "answered"), _("Approved"), 1),
    (("edited",), _("Edited"), 3),
    (("rejected",), _("Rejected"), 4),
    (("expired",), _("Expired"), 6),
    (("taken_over",), _("Done by a person"), 5),
]
OUTCOME_SERIES = [
    (("allow", "notify"), _("Passed by policy"), 1),
    (("hold",), _("On hold"), 3),
    (("review",), _("Sent to a person"), 2),
    (("deny",), _("Refused by policy"), 4),
]


@admin.register(DailyCount)
class DailyCountAdmin(AuditedModelAdmin[DailyCount]):
    def has_module_permission(self, request: HttpRequest) -> bool:
        return getattr(request.user, "is_auditor", False) or getattr(request.user, "is_policy_admin", False)

    def get_urls(self) -> list[URLPattern]:
        return [self.build_path("insights/", require_safe(self.insights_view), "insights")]

    def insights_view(self, request: HttpRequest) -> TemplateResponse:
        days = request.GET["days"] if request.GET.get("days") in PERIOD_CHOICES else "30"
        context = {"days": days, "periods": PERIOD_CHOICES.items(), **_build_context(load_insights(int(days)))}
        return TemplateResponse(request, "admin/audit/dailycount/insights.html", context)


def _build_context(insights: Insights) -> dict[str, object]:
    measures, proposed, waits = insights.measures, insights.sum_measure("proposed"), insights.sum_measure("wait")
    edits = Counter({(action, path): paths[path] for action, paths in measures["field"].items() for path in paths})
    max_edit_count = max(edits.values(), default=0)
    max_daily_count = max((counts.total() for counts in insights.daily.values()), default=0)
    return {
        "proposal_count": proposed.total(),
        "review_count": insights.sum_measure("verdict").total(),
        "allowed_rate": _format_percentage(proposed["allow"] + proposed["notify"], proposed.total()),
        "median_wait": _format_wait_quantile(waits, 0.5),
        "recommendations": build_recommendations(insights),
        "outcome_series": OUTCOME_SERIES,
        "decision_series": DECISION_SERIES,
        "period": insights.days,
        "max_daily_count": max_daily_count,
        "columns": list(_iter_chart_columns(insights, max_daily_count)),
        "actions": [
            {
                "name": action,
                "review_count": counts.total(),
                "segments": list(_iter_stacked_segments(counts, DECISION_SERIES, counts.total())),
                "median_wait": _format_wait_quantile(measures["wait"][action], 0.5),
                "p90_wait": _format_wait_quantile(measures["wait"][action], 0.9),
            }
            for action, counts in _sort_by_total(measures["verdict"])
        ],
        "waits": [
            (label, _format_percentage(count, waits.total()), f"{count / waits.total():.2%}")
            for label, count in zip(WAIT_BUCKET_LABELS[:-1], compute_cumulative_counts(waits), strict=False)
            if waits
        ],
        "edited_fields": [(field, count, f"{count / max_edit_count:.2%}") for field, count in edits.most_common(10)],
        "flags": [
            {
                "label": FLAG_LABELS.get(name, name),
                "counts": counts,
                "rejection_rate": _format_percentage(counts["rejected"], counts["rejected"] + counts["accepted"]),
            }
            for name, counts in _sort_by_total(measures["flag"])
        ],
        "queues": _sort_by_total(measures["queue"]),
        "reviewers": [
            {
                "name": username,
                "decision_count": counts.total(),
                "approval_rate": _format_percentage(counts["quick"] + counts["considered"], counts.total()),
                "quick_rate": _format_percentage(counts["quick"], counts.total()),
                "is_outlier": has_high_quick_approval_rate(counts),
            }
            for username, counts in _sort_by_total(measures["reviewer"])
        ],
    }


def _sort_by_total(counts: dict[str, Counter[str]]) -> list[tuple[str, Counter[str]]]:
    return sorted(counts.items(), key=lambda item: (-item[1].total(), item[0]))[:MAX_ROWS]


def _format_percentage(count: int, total: int) -> str:
    """Format `count` / `total`, without ever rounding to 0% or 100%."""
    ratio = count / (total or 1)
    return "<1%" if 0 < ratio < 0.01 else ">99%" if 0.99 < ratio < 1 else f"{ratio:.0%}"


def _format_wait_quantile(waits: Counter[str], quantile: float) -> StrOrPromise:
    bucket = bisect_left(compute_cumulative_counts(waits), quantile * waits.total())
    return WAIT_BUCKET_LABELS[bucket] if waits.total() else "—"


def _iter_stacked_segments(counts: Counter[str], series: Series, total: int) -> Iterator[dict[str, object]]:
    """Yield segments in percentages of `total`, so that a chart fits any width without scaling its text."""
    offset = 0
    for labels, name, colour in series:
        count = sum(counts[label] for label in labels)
        yield {
            "name": name,
            "colour": colour,
            "count": count,
            "percentage": _format_percentage(count, total),
            "start": f"{offset / total:.2%}",
            "top": f"{1 - (offset + count) / total:.2%}",
            "length": f"{count / total:.2%}",
        }
        offset += count


def _iter_chart_columns(insights: Insights, max_count: int) -> Iterator[dict[str, object]]:
    width = 1 / len(insights.days)
    for index, day in enumerate(insights.days):
        if counts := insights.daily.get(day):
            segments = [item for item in _iter_stacked_segments(counts, OUTCOME_SERIES, max_count) if item["count"]]
            yield {"day": day, "x": f"{(index + 0.1) * width:.3%}", "width": f"{0.8 * width:.3%}", "segments": segments}
