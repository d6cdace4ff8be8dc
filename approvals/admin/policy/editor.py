"""The view in which an action and its rules are edited, simulated, replayed and published."""

from dataclasses import replace
from functools import cached_property
from typing import Any

from django.contrib import messages
from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.template.response import TemplateResponse
from django.utils.translation import gettext as _
from django.views import View

from agents.http import AdminRequest
from approvals.admin.configuration.entries import load_original_entry, sign_entry
from approvals.admin.policy.action_forms import LimitsForm, TrialForm
from approvals.admin.policy.draft import ActionDraft
from approvals.admin.policy.labels import apply_field_labels
from approvals.admin.policy.simulation_results import summarize_replay, summarize_trial
from approvals.configuration import dump, edits, observed_actions
from approvals.configuration.apply import merge_into_policy
from approvals.configuration.diff import diff_sections
from approvals.configuration.dual_control.approvers import is_dual_control_in_force
from approvals.configuration.dual_control.classification import needs_second_person
from approvals.configuration.errors import ConfigurationIssue, InvalidConfigurationError, validate_model
from approvals.configuration.simulation import replay_action, simulate_proposal
from approvals.configuration.warnings import ConfigurationLinter
from approvals.models import PolicyVersion, Queue
from approvals.policy import versions
from approvals.policy.descriptions import describe_default_outcome
from approvals.policy.schema import Action
from approvals.policy.summaries import get_action_title
from common.exceptions import ServiceError
from sayso import exactjson


class ActionEditorView(View):
    request: AdminRequest

    def setup(self, request: HttpRequest, *args: object, **kwargs: object) -> None:
        super().setup(request, *args, **kwargs)
        try:
            self.name = validate_model(Action, {"name": kwargs["name"]}).name
        except InvalidConfigurationError:
            raise Http404 from None
        self.limits = LimitsForm(self.get_prefixed_data("limits") or LimitsForm.build_default_row(), "limits")

    def get(self, request: AdminRequest, name: str) -> HttpResponse:
        self.original_entry = edits.get_entry("actions", self.name)
        entry = self.get_requested_version_entry() or self.original_entry or self.build_initial_entry()
        self.draft = ActionDraft.from_entry(entry)
        return self.render_editor()

    def post(self, request: AdminRequest, name: str) -> HttpResponse:
        self.original_entry = load_original_entry(request)
        self.draft = ActionDraft.from_post_data(self.name, request.POST)
        try:
            return self.handle_button(request.POST.get("do", ""))
        except edits.EditConflictError as conflict:
            self.original_entry = conflict.current_entry
            self.draft = ActionDraft.from_entry(conflict.merged_entry or {"name": self.name})
            conflict.changes = apply_field_labels(conflict.changes)
            return self.render_editor(conflict=conflict)
        except InvalidConfigurationError as error:
            self.draft.add_errors(
                replace(issue, path=issue.path[2:] if issue.path[:1] == ("actions",) else ()) for issue in error.issues
            )
        except ServiceError as error:
            self.draft.add_errors([ConfigurationIssue((), error.detail)])
        return self.render_editor(has_errors=True)

    def handle_button(self, button: str) -> HttpResponse:
        actor, comment = self.request.user.as_actor("admin"), self.request.POST.get("comment", "").strip()
        draft, original = self.draft, self.original_entry
        # Apply limits that were entered even if another button was pressed, or they would be lost silently.
        if button == "limits" or (button in ("try", "review", "save", "edit") and self.limits.has_amounts):
            self.limits = LimitsForm(self.get_prefixed_data("limits"), "limits", draft.currency)
            if not self.limits.is_valid():
                return self.render_editor(check_limits=True, has_errors=button != "limits")
            draft.apply_limits(self.limits)
            self.limits = LimitsForm(LimitsForm.build_default_row(), "limits")
        if button == "declared-schema":
            if self.declared_schemas:
                draft.action_row["schema"] = exactjson.dumps_indented(self.declared_schemas[0])
            return self.render_editor(is_expanded=True)
        if button == "review-removal":
            return self.render_review(original, {})
        if button == "remove":
            edits.remove_action(actor=actor, name=self.name, original=original, comment=comment)
            messages.success(self.request, _("Removed “%s”.") % self.name)
            return redirect("admin:policy")
        draft.handle_button(button)
        if button in ("review", "save", "try") and not draft.action:
            return self.render_editor(has_errors=True)
        if button == "review":
            return self.render_review(*edits.merge_with_current("actions", original=original, edited=draft.entry))
        if button == "save":
            edits.save_entry(actor=actor, section="actions", original=original, edited=draft.entry, comment=comment)
            messages.success(self.request, _("“%s” is in force.") % self.name)
            return redirect("admin:policy")
        return self.render_editor(run_trial=button == "try")

    def render_editor(self, *, run_trial: bool = False, check_limits: bool = False, **context: object) -> HttpResponse:
        draft, action, policy = self.draft, self.draft.action, versions.get_current_version().policy
        if not check_limits:
            self.limits.errors.clear()
        if not context.get("has_errors"):
            for condition in (condition for rule in draft.rules for condition in rule.when):
                if not condition.row.get("field"):
                    condition.errors.clear()  # The row was just added and is still blank.
        context |= {
            "title": get_action_title(action or policy.get_action(self.name)),
            "draft": draft,
            "form": draft.form,
            "signed_entry": sign_entry(self.original_entry),
            "is_new": not self.original_entry,
            "is_changed": not action or draft.entry != self.original_entry,
            "limits": self.limits,
            "has_declared_schema": bool(self.declared_schemas),
            "arguments": observed_actions.get_known_argument_paths(action or policy.get_action(self.name)),
            "queues": Queue.objects.order_by("name"),
            "actions": sorted(policy.actions_by_name.keys() - {self.name}),
        }
        if action:
            configuration = edits.build_action_configuration(draft.entry)
            new_policy = merge_into_policy(policy, configuration)
            context["warnings"] = ConfigurationLinter(new_policy, configuration.queues).check_action(action)
            context["default_outcome"] = describe_default_outcome(action)
            context["trial_form"] = form = TrialForm(self.get_prefixed_data("try"), action, draft.currency)
            if run_trial and form.is_valid():
                data = dict(form.cleaned_data)
                agent, earlier = data.pop("agent", ""), data.pop("earlier", None)
                result = simulate_proposal(new_policy, self.name, form.arguments, agent=agent, earlier=earlier, **data)
                context["trial"] = summarize_trial(*result)
        return TemplateResponse(self.request, "admin/approvals/policyversion/action_editor.html", context)

    def render_review(self, before: edits.EntryData, after: edits.EntryData) -> HttpResponse:
        """Render the diff of `before` and `after`, and a replay of past proposals. Hidden inputs carry the draft."""
        configuration = edits.build_action_configuration(after or {"name": self.name})
        policy = merge_into_policy(versions.get_current_version().policy, configuration)
        action = policy.get_action(self.name)
        new_queues = configuration.queues if after else ()
        sections = [
            {
                "actions": {self.name: entry} if entry else {},
                "queues": {queue.name: dump.dump_model(queue) for queue in queues},
            }
            for entry, queues in ((before, ()), (after, new_queues))
        ]
        linter, user = ConfigurationLinter(policy, new_queues), self.request.user
        excluded_keys = ("do", "comment", "csrfmiddlewaretoken")
        context = {
            "title": _("Review the change"),
            "button": "save" if after else "remove",
            "changes": apply_field_labels(diff_sections(*sections)),
            "needs_approval": is_dual_control_in_force(user) and needs_second_person(user, *sections),
            "warnings": linter.check_action(action) if after else (),
            "empty_queues": [queue for queue in sorted(action.queues) if not linter.decider_ids_by_queue[queue]],
            "replay": summarize_replay(replay_action(action), user),
            "draft_data": [(key, values) for key, values in self.request.POST.lists() if key not in excluded_keys],
        }
        return TemplateResponse(self.request, "admin/approvals/policyversion/review.html", context)

    def get_prefixed_data(self, prefix: str) -> dict[str, object]:
        items = self.request.POST.items()
        return {key.removeprefix(f"{prefix}-"): value for key, value in items if key.startswith(f"{prefix}-")}

    def build_initial_entry(self) -> edits.EntryData:
        """Return a new action's entry, with `amount` and `currency` set if it has arguments of those names."""
        paths = set(observed_actions.get_known_argument_paths(Action(name=self.name)))
        return {"name": self.name} | {key: key for key in ("amount", "currency") if {"amount", key} <= paths}

    def get_requested_version_entry(self) -> edits.EntryData | None:
        number = self.request.GET.get("version", "")
        if not (number.isdecimal() and len(number) < 9 and PolicyVersion.objects.filter(pk=int(number)).exists()):
            return None
        return dump.dump_policy(versions.get_version(int(number)).policy)["actions"].get(self.name)

    @cached_property
    def declared_schemas(self) -> list[dict[str, Any]]:
        return observed_actions.get_action_schemas(Action(name=self.name))
