"""The table of who approves what at each amount, as text, and the printable page of every action's table."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from babel.lists import format_list
from django.core.exceptions import PermissionDenied
from django.http import HttpResponse
from django.template.response import TemplateResponse
from django.utils import timezone
from django.utils.translation import gettext as _
from django.views.decorators.http import require_safe

from agents.http import AdminRequest
from approvals import permissions
from approvals.configuration.approval_matrix.bands import (
    AmountBand,
    ApprovalMatrix,
    build_approval_matrix,
    list_reachable_queues,
)
from approvals.configuration.approval_matrix.routes import PaymentRoute, PaymentRouter, RouteStep
from approvals.configuration.exchange_rates import check_exchange_rates
from approvals.formatting import format_money
from approvals.models import CostCentre, PolicyVersion
from approvals.policy import descriptions, versions
from approvals.policy.schema import Action, Budget, Policy, ReviewStep
from approvals.policy.summaries import get_action_title
from approvals.templatetags.display import get_active_locale


@dataclass(frozen=True)
class StepText:
    who: str
    groups: str
    requires_presence: bool
    warning: str


@dataclass(frozen=True)
class MatrixRow:
    amounts: str
    outcome: str  # Empty for a review, which has `steps`.
    steps: list[StepText]


@dataclass(frozen=True)
class MatrixTable:
    row_groups: list[list[MatrixRow]]  # One for each currency.
    currency_note: str


class MatrixFormatter:
    def __init__(self, policy: Policy) -> None:
        self.policy, self.router = policy, PaymentRouter(policy)
        self.groups_by_queue: dict[str, list[str]] = defaultdict(list)
        for group, permission, queue in permissions.get_group_grants():
            if permission == permissions.DECIDE_PERMISSION:
                self.groups_by_queue[queue].append(group)

    def build_table(self, action: Action) -> MatrixTable | None:
        """Return the table of `action`, or None if it has no amount."""
        if not action.amount:
            return None
        matrix = build_approval_matrix(self.router, action)
        row_groups = [
            [self._build_row(describe_band(band, currency), band.route, action) for band in bands]
            for currency, bands in matrix.bands_by_currency.items()
        ]
        if matrix.other_route:
            if not row_groups:
                label = _("Any amount")
            elif matrix.converted_currencies:
                label = _("Any amount in a currency other than %s")
                label %= _format_alternatives([*matrix.bands_by_currency, *matrix.converted_currencies])
            else:
                label = _("Any amount in another currency")
            row_groups.append([self._build_row(label, matrix.other_route, action)])
        return MatrixTable(row_groups, self._describe_conversion(matrix))

    def _build_row(self, amounts: str, route: PaymentRoute, action: Action) -> MatrixRow:
        outcomes = {
            "allow": _("Nobody: it passes."),
            "notify": _("Nobody: it passes, and %s is told.") % action.queue,
            "deny": _("Nobody: it is refused."),
        }
        if route.hold_for:
            parts = {"time": descriptions.describe_duration(route.hold_for), "queue": action.queue}
            outcomes["hold"] = _("Nobody: it passes after %(time)s, unless a person in %(queue)s stops it.") % parts
        return MatrixRow(amounts, outcomes.get(route.outcome, ""), [self._build_step(step) for step in route.steps])

    def _build_step(self, step: RouteStep) -> StepText:
        if step.approver:
            return StepText(str(descriptions.APPROVER_LABELS[step.approver]), "", step.requires_presence, "")
        warnings = {
            "limit": _("This is over the queue's limit, so nobody can approve it."),
            "people": _("Too few people decide in this queue, so it cannot be approved."),
        }
        who = descriptions.describe_step(ReviewStep(queue=step.queue, quorum=step.quorum))
        groups = _(", ").join(self.groups_by_queue[step.queue])
        return StepText(who, groups, step.requires_presence, warnings.get(step.obstacle, ""))

    def _describe_conversion(self, matrix: ApprovalMatrix) -> str:
        """Describe the exchange rates on which `matrix` depends, or return "" if it depends on none."""
        rates, stored_rates = self.router.rates, self.policy.exchange_rates
        used_currencies = [*matrix.bands_by_currency, *matrix.converted_currencies]
        currencies = [code for code in used_currencies if code in rates.rates]
        if not (stored_rates and currencies):
            return ""
        rate_texts = [descriptions.describe_rate(code, rates.rates[code], rates.base) for code in currencies]
        parts = {"rates": _(", ").join(rate_texts), "date": stored_rates.valid_until, "base": rates.base}
        sentences = [_("Exchange rates, valid until %(date)s: %(rates)s.") % parts]
        if matrix.converted_currencies:
            parts["currencies"] = _format_alternatives(matrix.converted_currencies)
            sentences.insert(
                0, _("An amount in %(currencies)s is converted, and follows the rows in %(base)s.") % parts
            )
        return " ".join(sentences)


def _format_alternatives(items: list[str]) -> str:
    return format_list(items, "or", get_active_locale())


def describe_band(band: AmountBand, currency: str) -> str:
    lower, upper = band.lower, band.upper
    parts = {"lower": format_money(lower.amount, currency), "currency": currency}
    has_minimum = lower.amount or not lower.is_inclusive
    if not upper:
        template = _("From %(lower)s") if lower.is_inclusive else _("Above %(lower)s")
        return (template if has_minimum else _("Any amount in %(currency)s")) % parts
    parts["upper"] = format_money(upper.amount, currency)
    if lower == upper:
        return _("Exactly %(lower)s") % parts
    if not has_minimum:
        return (_("Up to %(upper)s") if upper.is_inclusive else _("Below %(upper)s")) % parts
    return {
        (True, True): _("From %(lower)s, up to %(upper)s"),
        (True, False): _("From %(lower)s, below %(upper)s"),
        (False, True): _("Above %(lower)s, up to %(upper)s"),
        (False, False): _("Above %(lower)s, below %(upper)s"),
    }[lower.is_inclusive, upper.is_inclusive] % parts


def iter_action_notes(action: Action, *, has_cost_centre_budgets: bool) -> Iterator[str]:
    """Yield a sentence for each part of the policy of `action` that its table does not show."""
    if not action.amount:
        yield from (descriptions.describe_rule(rule, action) for rule in action.rules)
        yield descriptions.describe_default_outcome(action)
    else:
        other_rules = [rule for rule in action.rules if any(condition.field != "amount" for condition in rule.when)]
        yield from (descriptions.describe_rule(rule, action) for rule in other_rules)
        parts = {"outcome": descriptions.describe_steps((ReviewStep(queue=action.queue),))}
        if action.budget:
            parts["budget"] = descriptions.describe_budget(action.budget)
            yield _("Beyond a budget of %(budget)s, %(outcome)s, whatever would let it pass.") % parts
        if action.cost_centre and has_cost_centre_budgets:
            yield _("If its cost centre is missing, unknown or possibly over budget, first %(outcome)s.") % parts
    if action.approvers:
        template = _(
            "If a manager or an owner may not decide, or has already approved, their own manager is asked. "
            "If there is nobody, or they do not decide in time, the step goes to %s."
        )
        yield template % action.queue
    if action.self_approval:
        yield _("The requester may approve their own request.")
    yield descriptions.describe_deadlines(action)


def sort_actions(policy: Policy) -> list[Action]:
    return sorted(policy.actions, key=lambda action: get_action_title(action).casefold())


@require_safe
def approval_matrix_view(request: AdminRequest) -> HttpResponse:
    if not (request.user.is_policy_admin or request.user.is_auditor):
        raise PermissionDenied
    version = versions.get_current_version()
    policy, formatter = version.policy, MatrixFormatter(version.policy)
    is_cost_centre_used = any(action.cost_centre for action in policy.actions)
    cost_centres = list(CostCentre.objects.select_related("owner").order_by("code")) if is_cost_centre_used else []
    has_budgets = any(cost_centre.budget for cost_centre in cost_centres)
    queue_names = {name for action in policy.actions for name in list_reachable_queues(policy, action)}
    context = {
        "title": _("Who approves what"),
        "version": PolicyVersion.objects.defer("document").filter(number=version.number).first(),
        "now": timezone.now(),
        "rate_warnings": check_exchange_rates(policy),
        "actions": [
            {
                "name": action.name,
                "title": get_action_title(action),
                "table": formatter.build_table(action),
                "notes": list(iter_action_notes(action, has_cost_centre_budgets=has_budgets)),
            }
            for action in sorted(sort_actions(policy), key=lambda action: not action.amount)
        ],
        "queues": [
            {
                "name": queue.name,
                "groups": _(", ").join(formatter.groups_by_queue[queue.name]),
                "decider_count": len(formatter.router.decider_ids_by_queue[queue.name]),
                "limit": descriptions.describe_queue_limit(queue),
                "presence": descriptions.describe_queue_reauthentication(queue),
            }
            for queue in map(policy.get_queue, sorted(queue_names))
        ],
        "cost_centres": [
            (item, descriptions.describe_budget(Budget.model_validate(item.budget)) if item.budget else "")
            for item in cost_centres
        ],
    }
    return TemplateResponse(request, "admin/approvals/policyversion/approval_matrix.html", context)
