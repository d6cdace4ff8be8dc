"""Template context for the results of a trial and of a replay."""

from typing import Any

from django.utils.translation import gettext as _
from django.utils.translation import ngettext_lazy

from agents.models import User
from approvals import permissions
from approvals.configuration.simulation import ReplayResult
from approvals.models import Proposal, Step
from approvals.policy.descriptions import describe_duration, describe_steps
from approvals.policy.evaluation import EvaluationResult
from approvals.policy.reasons import describe_reason
from approvals.policy.schema import ReviewStep

MAX_EXAMPLES = 10


def summarize_trial(result: EvaluationResult, proposal: Proposal) -> dict[str, object]:
    severity, headline = {
        "allow": ("good", _("It would pass.")),
        "notify": ("good", _("It would pass, and people would be told.")),
        "hold": ("warn", _("It would be held for %s.") % (result.hold_for and describe_duration(result.hold_for))),
        "review": ("warn", _("Sayso would %s.") % describe_steps(proposal.steps)),
        "deny": ("bad", _("It would be refused.")),
    }[result.outcome]
    reasons = [describe_reason(reason) for reason in proposal.reasons]
    if proposal.stuck:
        reasons.append(_("It exceeds the last queue's limit, so nobody could approve it."))
    return {"severity": severity, "headline": headline, "reasons": reasons}


def describe_replay_counts(summary: dict[str, Any]) -> dict[str, object]:
    """Return the context of replay_counts.html for a result of `ReplayResult.summarize_counts`."""
    formats = {
        "passed": ngettext_lazy(
            "%d more would have passed without a person.", "%d more would have passed without a person."
        ),
        "review": ngettext_lazy("%d more would have gone to a person.", "%d more would have gone to a person."),
        "deny": ngettext_lazy("%d more would have been refused.", "%d more would have been refused."),
        "held": ngettext_lazy("%d more would have been held first.", "%d more would have been held first."),
        "rerouted": ngettext_lazy("%d would have had other approvers.", "%d would have had other approvers."),
        "told": ngettext_lazy(
            "%d would differ in whether people are told.", "%d would differ in whether people are told."
        ),
    }
    return summary | {
        "lines": [text % count for kind, text in formats.items() if (count := summary["counts"].get(kind))],
        "objections": summary["objections"] if any(summary["objections"].values()) else None,
    }


def summarize_replay(replay: ReplayResult, user: User) -> dict[str, object]:
    """Return counts over all of `replay`, and examples only from the proposals that `user` may view."""
    changes = sorted(replay.changed, key=lambda item: (item.change_kind != "passed", not item.objection))
    visible = permissions.get_visible_proposals(user).filter(id__in=[item.proposal.id for item in changes])
    visible_ids = set(visible.values_list("id", flat=True))
    return {
        **describe_replay_counts(replay.summarize_counts()),
        "examples": [
            (
                item.proposal,
                _describe_outcome(item.before, item.proposal.steps),
                _describe_outcome(item.after, item.steps),
            )
            for item in [item for item in changes if item.proposal.id in visible_ids][:MAX_EXAMPLES]
        ],
    }


def _describe_outcome(outcome: str, steps: tuple[ReviewStep, ...] | tuple[Step, ...]) -> str:
    descriptions = {
        "allow": _("let it pass"),
        "notify": _("let it pass and tell people afterwards"),
        "hold": _("hold it"),
        "deny": _("refuse it"),
    }
    return descriptions.get(outcome) or describe_steps(steps)
