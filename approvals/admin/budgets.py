"""The page of all budgets, and the budgets and exchange rate on a proposal's page."""

from dataclasses import dataclass
from decimal import ROUND_UP, Decimal

from django.contrib import admin
from django.http import HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from agents.models import User
from approvals.configuration.exchange_rates import check_exchange_rates
from approvals.currencies import MINOR_UNITS
from approvals.formatting import format_money
from approvals.models import Proposal, TotalEntry
from approvals.policy import versions
from approvals.policy.descriptions import describe_period, describe_rate, describe_scope
from approvals.policy.schema import Policy
from approvals.policy.summaries import get_action_title
from approvals.services.budgets import BudgetReport, BudgetUsage, list_proposal_usages
from approvals.services.exchange_rates import get_proposal_rates, select_exchange_rate
from common.admin import AuditedModelAdmin
from sayso.logformat import EXACT_CONTEXT


@dataclass(frozen=True)
class BudgetRow:
    """A `BudgetUsage` as text."""

    name: str
    label: str
    period: str
    limit: str
    spent: str
    own: str
    remaining: str  # Without its sign.
    is_exceeded: bool
    percentage: int
    notes: list[str]


def build_budget_row(usage: BudgetUsage, policy: Policy) -> BudgetRow:
    def format_figure(value: Decimal) -> str:
        return format_money(value, usage.currency) if usage.currency else f"{value:,f}"

    def round_figure(value: Decimal) -> Decimal:
        return _round_converted_amount(value, usage.currency) if policy.exchange_rates else value

    budget, notes = usage.budget, []
    if usage.spent.unconverted:
        notes.append(
            _("Not included, for lack of a valid exchange rate: %s.") % _format_amounts(usage.spent.unconverted)
        )
    if usage.spent.is_incomplete:
        notes.append(_("Not included: an amount that cannot be read."))
    period = (_("per %s") if isinstance(budget.within, str) else _("in any %s")) % describe_period(budget.within)
    qualifiers = [period, budget.per and describe_scope(budget.per), "" if usage.currency else _("number of proposals")]
    used = round_figure(usage.limit - usage.remaining)
    return BudgetRow(
        name=usage.cost_centre or get_action_title(policy.get_action(usage.action)),
        label=usage.label,
        period=_(", ").join(filter(None, qualifiers)),
        limit=format_figure(usage.limit),
        spent=format_figure(round_figure(usage.spent.amount)),
        own=format_figure(round_figure(usage.own)),
        remaining=format_figure(abs(usage.limit - used)),
        is_exceeded=usage.remaining < 0,
        percentage=int(used * 100 / usage.limit) if used < usage.limit else 100,
        notes=notes,
    )


def list_proposal_budgets(proposal: Proposal, policy: Policy) -> list[BudgetRow]:
    return [build_budget_row(usage, policy) for usage in list_proposal_usages(proposal, policy)]


def describe_conversion(proposal: Proposal, policy: Policy) -> str:
    """Describe the amount in the base currency: at the rate that applies now if it has yet to run, else as recorded."""
    rate = proposal.exchange_rate
    if can_proceed(proposal.cancel):
        rate = select_exchange_rate(proposal, get_proposal_rates(proposal, policy))
    if not rate or proposal.amount is None:
        return ""
    amount = format_money(_round_converted_amount(rate.convert_amount(proposal.amount), rate.base), rate.base)
    return _("%(amount)s at %(rate)s") % {"amount": amount, "rate": describe_rate(rate.currency, rate.rate, rate.base)}


def _round_converted_amount(amount: Decimal, currency: str) -> Decimal:
    """Round `amount` to the minor unit of `currency`, away from zero so that an excess never appears within a limit."""
    if currency not in MINOR_UNITS:
        return amount
    return amount.quantize(Decimal(1).scaleb(-MINOR_UNITS[currency]), ROUND_UP, EXACT_CONTEXT)


def _format_amounts(amounts: dict[str, Decimal]) -> str:
    return _(", ").join(format_money(amount, currency) for currency, amount in amounts.items())


@admin.register(TotalEntry)
class BudgetAdmin(AuditedModelAdmin[TotalEntry]):
    def has_module_permission(self, request: HttpRequest) -> bool:
        return isinstance(request.user, User) and (request.user.is_policy_admin or request.user.is_auditor)

    def get_urls(self) -> list[URLPattern]:
        return [self.build_path("budgets/", self.overview_view, "budgets")]

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        policy = versions.get_current_version().policy
        report = BudgetReport(policy)
        sections = [
            (heading, [build_budget_row(usage, policy) for usage in usages])
            for heading, usages in (
                (_("Cost centre"), report.iter_cost_centre_usages()),
                (_("Action"), report.iter_action_usages()),
            )
        ]
        has_cost_centre_budgets = bool(sections[0][1])
        context = {
            "title": _("Budgets"),
            "sections": [(heading, rows) for heading, rows in sections if rows],
            "unassigned": {
                period: _format_amounts(report.sum_unassigned_spending(period))
                for period in (("month", "year") if has_cost_centre_budgets else ())
            },
            "are_cost_centres_unused": has_cost_centre_budgets
            and not any(action.cost_centre and action.amount for action in policy.actions),
            "rate_warnings": check_exchange_rates(policy),
        }
        return TemplateResponse(request, "admin/approvals/totalentry/budgets.html", context)
