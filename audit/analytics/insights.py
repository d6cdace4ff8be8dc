"""Decision statistics for a period, read from the daily counts."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import date, timedelta
from itertools import accumulate

from django.db.models import Sum
from django.utils import timezone

from audit.analytics.daily_counts import WAIT_BUCKET_SECONDS
from audit.models import DailyCount

CountsBySubject = dict[str, Counter[str]]  # By `DailyCount.about`, then by label.


@dataclass
class Insights:
    days: list[date]
    daily: dict[date, Counter[str]]  # New proposals, by policy outcome.
    measures: dict[str, CountsBySubject]

    def sum_measure(self, measure: str) -> Counter[str]:
        return sum(self.measures[measure].values(), Counter())


def load_insights(day_count: int) -> Insights:
    today = timezone.now().date()
    period = [today - timedelta(days=offset) for offset in reversed(range(day_count))]
    counts = DailyCount.objects.filter(day__gte=period[0])
    insights = Insights(period, defaultdict(Counter), defaultdict(lambda: defaultdict(Counter)))
    for measure, about, label, count in counts.values_list("measure", "about", "label").annotate(Sum("count")):
        insights.measures[measure][about][label] = count
    for day, label, count in counts.filter(measure="proposed").values_list("day", "label").annotate(Sum("count")):
        insights.daily[day][label] = count
    return insights


def compute_cumulative_counts(waits: Counter[str]) -> list[int]:
    """Return the number of proposals decided by the end of each wait bucket."""
    return list(accumulate(waits[str(bucket)] for bucket in range(len(WAIT_BUCKET_SECONDS) + 1)))
