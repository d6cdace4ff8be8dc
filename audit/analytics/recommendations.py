"""Policy recommendations. Each rests on a confidence bound, so that a small sample produces none."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from math import sqrt

from django.utils.translation import gettext as _

from audit.analytics.insights import Insights

Z_SCORE = 1.96  # For a 95% confidence level.
MIN_SAMPLE_SIZE = 20
MAX_OVERALL_OBJECTION_RATE, MAX_TOP_BAND_OBJECTION_RATE = 0.02, 0.05
EDIT_RATE_THRESHOLD, REJECTION_RATE_THRESHOLD, EXPIRY_RATE_THRESHOLD, QUICK_APPROVAL_RATE_THRESHOLD = 0.1, 0.2, 0.2, 0.8


@dataclass(frozen=True)
class Recommendation:
    kind: str
    headline: str
    evidence: str
    action: str = ""


def compute_wilson_interval(hits: int, trials: int) -> tuple[float, float]:
    """Return the Wilson score interval of the rate `hits` / `trials`, or (0, 1) below MIN_SAMPLE_SIZE."""
    if trials < MIN_SAMPLE_SIZE:
        return 0.0, 1.0
    rate, spread = min(hits / trials, 1), Z_SCORE * Z_SCORE / trials
    margin = Z_SCORE * sqrt(rate * (1 - rate) / trials + spread / (4 * trials))
    return (rate + spread / 2 - margin) / (1 + spread), (rate + spread / 2 + margin) / (1 + spread)


def has_high_quick_approval_rate(counts: Counter[str]) -> bool:
    return compute_wilson_interval(counts["quick"], counts.total())[0] > QUICK_APPROVAL_RATE_THRESHOLD


def build_recommendations(insights: Insights) -> list[Recommendation]:
    recommendations = []
    for username, counts in sorted(insights.measures["reviewer"].items()):
        if has_high_quick_approval_rate(counts):
            headline = _("%s approves nearly everything within seconds. Ask whether the review is real.") % username
            template = _("%(hits)s of %(trials)s decisions were such approvals.")
            evidence = _format_evidence(template, counts["quick"], counts.total())
            recommendations.append(Recommendation("reviewer", headline, evidence))
    for action, results in sorted(insights.measures["verdict"].items()):
        if action:
            recommendations += _iter_action_recommendations(action, results, insights.measures["field"][action])
            recommendations += _iter_limit_recommendations(action, insights.measures["band"][action])
    return recommendations


def _iter_action_recommendations(action: str, results: Counter[str], edits: Counter[str]) -> Iterator[Recommendation]:
    total = results.total()
    decided_count = total - results["expired"]
    if compute_wilson_interval(results["rejected"], decided_count)[0] > REJECTION_RATE_THRESHOLD:
        headline = _("%s is often rejected. Fix what makes the agent propose it.") % action
        evidence = _format_evidence(_("People rejected %(hits)s of %(trials)s."), results["rejected"], decided_count)
        yield Recommendation("rejected", headline, evidence, action)
    for path, count in edits.most_common(3):
        if compute_wilson_interval(count, total)[0] > EDIT_RATE_THRESHOLD:
            headline = _("“%(field)s” of %(action)s is often corrected. Fix the agent's prompt, or its data.")
            evidence = _format_evidence(_("People changed it %(hits)s times in %(trials)s reviews."), count, total)
            yield Recommendation("corrected", headline % {"field": path, "action": action}, evidence, action)
    if compute_wilson_interval(results["expired"], total)[0] > EXPIRY_RATE_THRESHOLD:
        headline = _("%s often expires undecided. Give it more time, or more deciders.") % action
        evidence = _format_evidence(_("%(hits)s of %(trials)s expired."), results["expired"], total)
        yield Recommendation("expired", headline, evidence, action)


def _iter_limit_recommendations(action: str, counts: Counter[str]) -> Iterator[Recommendation]:
    bands_by_currency: dict[str, dict[int, Counter[str]]] = defaultdict(lambda: defaultdict(Counter))
    for label, count in counts.items():
        currency, ceiling, result = label.split(" ")
        bands_by_currency[currency][int(ceiling)][result] = count
    for currency, bands in sorted(bands_by_currency.items()):
        # If other proposals have amounts, "-" means an unreadable amount, which must never be allowed.
        if (currency == "-" and len(bands_by_currency) > 1) or not (safe_limit := _find_highest_safe_limit(bands)):
            continue
        limit, totals = safe_limit
        if currency == "-":
            headline = _("Consider letting %s pass with a notice, instead of a review.") % action
        else:
            headline = _("Consider letting %(action)s pass up to %(limit)s without a review.")
            headline %= {"action": action, "limit": f"{currency} {limit:,}"}
        evidence = _("People changed or stopped %(hits)s of %(trials)s. The true rate is very likely below %(rate)s.")
        hits, trials = totals["objected"], totals.total()
        max_rate = compute_wilson_interval(hits, trials)[1]
        values = {"hits": f"{hits:,}", "trials": f"{trials:,}", "rate": f"{max_rate + 0.0005:.1%}"}
        yield Recommendation("relax", headline, evidence % values, action)


def _find_highest_safe_limit(bands: dict[int, Counter[str]]) -> tuple[int, Counter[str]] | None:
    """Return the highest ceiling of `bands` with a low objection rate, and the counts up to it.

    Small amounts are no evidence about large ones, so the top band must also pass by itself.
    """
    safe_limit, cumulative = None, Counter[str]()
    for ceiling, band in sorted(bands.items()):
        if band["objected"] > MAX_TOP_BAND_OBJECTION_RATE * band.total():
            break
        cumulative = cumulative + band
        overall_rate = compute_wilson_interval(cumulative["objected"], cumulative.total())[1]
        band_rate = compute_wilson_interval(band["objected"], band.total())[1]
        if overall_rate < MAX_OVERALL_OBJECTION_RATE and band_rate < MAX_TOP_BAND_OBJECTION_RATE:
            safe_limit = ceiling, cumulative
    return safe_limit


def _format_evidence(template: str, hits: int, trials: int) -> str:
    bound_text = _("The true rate is very likely above %s.") % f"{int(100 * compute_wilson_interval(hits, trials)[0])}%"
    return f"{template % {'hits': f'{hits:,}', 'trials': f'{trials:,}'}} {bound_text}"
