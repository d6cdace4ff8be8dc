"""The policy admin: an overview of the current version, the action editor, and the history as the changelist."""

from django.contrib import admin, messages
from django.core.paginator import Page
from django.db.models import Count, QuerySet
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.urls import URLPattern, path
from django.utils.translation import gettext as _

from agents.admin.base import ConfigurationModelAdmin
from approvals.admin.policy.approval_matrix import MatrixFormatter, approval_matrix_view, sort_actions
from approvals.admin.policy.calendars import calendar_view, describe_calendar
from approvals.admin.policy.editor import ActionEditorView
from approvals.admin.policy.exchange_rates import edit_exchange_rates
from approvals.admin.policy.labels import apply_field_labels
from approvals.admin.policy.ledger_simulation import simulate_ledger_view
from approvals.configuration.diff import diff_sections
from approvals.configuration.dump import dump_policy
from approvals.configuration.errors import InvalidConfigurationError, validate_model
from approvals.configuration.exchange_rates import check_exchange_rates
from approvals.configuration.warnings import ConfigurationLinter
from approvals.models import PolicyVersion, Proposal
from approvals.policy import versions
from approvals.policy.descriptions import RISK_LABELS, describe_deadlines, describe_default_outcome, describe_rule
from approvals.policy.schema import Action
from approvals.policy.summaries import get_action_title
from approvals.services import declarations


@admin.register(PolicyVersion)
class PolicyVersionAdmin(ConfigurationModelAdmin[PolicyVersion]):
    list_per_page = 10
    ordering = ("-number",)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("policy/", self.overview_view, "policy"),
            self.build_path("policy/actions/<path:name>/", ActionEditorView.as_view(), "policy_action"),
            self.build_path("policy/calendar/", calendar_view, "calendar"),
            self.build_path("policy/ledger/<path:name>/", simulate_ledger_view, "policy_ledger"),
            self.build_path("policy/history/", self.changelist_view, "policy_history"),
            self.build_path("exchange-rates/", edit_exchange_rates, "exchange_rates"),
            # Auditors may open it too, so the view checks the role itself.
            path("policy/approvals/", self.admin_site.admin_view(approval_matrix_view), name="approval_matrix"),
        ]

    def get_queryset(self, request: HttpRequest) -> QuerySet[PolicyVersion]:
        return super().get_queryset(request).defer("document")

    def get_changelist_context(self, page: Page[PolicyVersion]) -> dict[str, object]:
        rows = []
        for version in page:
            before, after = (dump_policy(versions.get_version(version.number + offset).policy) for offset in (-1, 0))
            restorable = [name for name, entry in before["actions"].items() if entry != after["actions"].get(name)]
            rows.append((version, apply_field_labels(diff_sections(before, after)), restorable))
        return {"title": _("Policy history"), "rows": rows}

    def overview_view(self, request: HttpRequest) -> HttpResponse:
        if "name" in request.GET:
            try:
                return redirect("admin:policy_action", validate_model(Action, {"name": request.GET["name"]}).name)
            except InvalidConfigurationError as error:
                messages.error(request, error.detail)
        version = versions.get_current_version()
        linter, formatter = ConfigurationLinter(version.policy), MatrixFormatter(version.policy)
        actions = [
            {
                "name": action.name,
                "title": get_action_title(action),
                "risk": RISK_LABELS.get(action.risk or "", _("Not classified")),
                "self_approval": action.self_approval,
                "table": formatter.build_table(action),
                "rules": [(rule.name, describe_rule(rule, action)) for rule in action.rules],
                "default_outcome": describe_default_outcome(action),
                "deadlines": describe_deadlines(action),
                "warnings": linter.check_action(action),
            }
            for action in sort_actions(version.policy)
        ]
        stuck = Proposal.objects.filter(inbox_rank__isnull=False).exclude(stuck="")
        context = {
            "title": _("Policy"),
            "version": version.number,
            "actions": actions,
            "calendar": describe_calendar(version.policy.calendar),
            "queue_warnings": linter.check_queues(),
            "rate_warnings": check_exchange_rates(version.policy),
            "unclassified": sorted(linter.observed_actions - version.policy.actions_by_name.keys()),
            "stuck_counts": stuck.values_list("queue", "stuck").annotate(count=Count("*")).order_by("queue", "stuck"),
            "declaration_count": declarations.get_pending_declarations().count(),
        }
        return TemplateResponse(request, "admin/approvals/policyversion/overview.html", context)
