"""The data of a proposal's detail page for one user, loaded in a fixed number of queries."""

import uuid
from functools import cached_property
from typing import Any

from django.core.files.uploadedfile import UploadedFile
from django.db.models import QuerySet
from django.http import QueryDict
from django.utils.datastructures import MultiValueDict
from django.utils.translation import gettext as _
from django_fsm import can_proceed

from approvals import permissions
from approvals.admin.budgets import BudgetRow, describe_conversion, list_proposal_budgets
from approvals.admin.counterparties.queries import can_view_counterparties
from approvals.admin.proposals import warnings
from approvals.admin.proposals.changelist import DEFERRED_FIELDS, ProposalChangeList
from approvals.admin.proposals.changes import ChangeDetail
from approvals.admin.proposals.colleagues import ColleagueControls
from approvals.admin.proposals.evidence import EvidenceBuilder
from approvals.admin.proposals.timeline import ProposalTimelineEntry, get_timelines
from approvals.admin.proposals.value_display import ValueRenderer, render_json, render_result
from approvals.admin.proposals.value_form import ValueForm
from approvals.masking import attach_full_masks, attach_masks, get_mask, set_mask
from approvals.models import NOT_LIVE_STATES, Attachment, Decision, Note, PaymentLine, Proposal, Revision, State, Step
from approvals.policy import versions
from approvals.policy.descriptions import RISK_LABELS, describe_default_outcome, describe_rule, format_percentage
from approvals.policy.reasons import describe_reason
from approvals.policy.schema import Policy
from approvals.services import declarations, resolution, rollback, routing
from approvals.services.attachments import store_attachment
from approvals.services.decisions import DecisionOptions, get_decision_options
from approvals.templatetags.display import get_severity
from audit.masking.mask import NO_MASK, PLACEHOLDER, Mask
from common.exceptions import ForbiddenError

MAX_NOTES = 100
MAX_EARLIER_PROPOSALS = 5
BUTTON_ACTIONS = {"approve", "edit", "reject", "request_changes", "take_over", "revoke", "reopen"}


class ProposalDetail:
    answer_preview = ""  # The parsed answer as HTML, while it awaits the user's confirmation.

    def __init__(self, changelist: ProposalChangeList, proposal_id: uuid.UUID, *, is_revealed: bool = False) -> None:
        self.changelist, self.user, self.policy = changelist, changelist.user, changelist.policy
        self.proposal = proposal = permissions.get_visible_proposal(changelist.permissions, proposal_id)
        self.action = self.policy.get_action(proposal.action)
        self.is_revealed, self.is_before_execution = is_revealed, can_proceed(proposal.cancel)
        self.risk_label = "" if proposal.is_question else RISK_LABELS.get(self.action.risk or "", _("Unclassified"))
        self.change = ChangeDetail(proposal, self.user) if proposal.is_configuration_change else None
        if self.change:
            self.risk_label = _("Set-up change")
        if is_revealed:
            set_mask(proposal, NO_MASK)
        else:
            attach_full_masks([proposal], self.policy)
        self.mask: Mask = get_mask(proposal)

    @cached_property
    def schema(self) -> dict[str, Any] | None:
        return declarations.get_arguments_schema(self.proposal)

    @cached_property
    def _revisions(self) -> list[Revision]:
        """The first and the current revision."""
        numbers = {1, self.proposal.revision}
        return list(self.proposal.revisions.filter(number__in=numbers).order_by("number"))

    def build_renderer(self, arguments: dict[str, Any]) -> ValueRenderer:
        original = self._revisions[0].arguments if self._revisions else None
        return ValueRenderer(arguments, self.schema, self.action, self.proposal.labels or {}, original, self.mask)

    def render_arguments(self) -> str:
        return self.build_renderer(self.proposal.arguments).render()

    def render_raw_arguments(self) -> str:
        return render_json(self.mask.mask_for_review(self.proposal.arguments))

    @cached_property
    def changes(self) -> list[tuple[str, str, str]]:
        """The differences between the first revision and the current one."""
        if self.proposal.revision == 1 or not self._revisions:
            return []
        return self.build_renderer(self._revisions[0].arguments).render_changes(self.proposal.arguments)

    def format_last_editor(self) -> str:
        editor = self._revisions[-1].by_name or self.proposal.agent_id
        return _("Changed since it was proposed, last by %(person)s") % {"person": editor}

    @cached_property
    def reasons(self) -> list[tuple[str, str]]:
        """Each reason, with the description of its rule in the policy version that evaluated the proposal."""
        return [
            (f"{describe_reason(reason)} {reason.get('note', '')}".strip(), self._describe_rule(reason))
            for reason in self.mask.mask_reasons(self.proposal.reasons)
            if reason["code"] != "question"
        ]

    @cached_property
    def evaluated_policy(self) -> Policy:
        return versions.get_version(self.proposal.policy_version).policy

    def _describe_rule(self, reason: dict[str, Any]) -> str:
        action = self.evaluated_policy.get_action(self.proposal.action)
        if reason["code"] == "over_budget":
            return describe_default_outcome(action)
        rules = action.rules if reason["code"] == "rule" else ()
        return next((describe_rule(rule, action) for rule in rules if rule.name == reason["rule"]), "")

    @cached_property
    def budgets(self) -> list[BudgetRow]:
        return list_proposal_budgets(self.proposal, self.policy)

    @cached_property
    def conversion(self) -> str:
        return describe_conversion(self.proposal, self.policy)

    @cached_property
    def consequences(self) -> list[tuple[str, str]]:
        if self.change:
            return self.change.describe_consequences()
        return warnings.describe_consequences(self.proposal, self.policy)

    @cached_property
    def _latest_compensation(self) -> Proposal | None:
        return self.proposal.compensations.order_by("-reported_done", "-id").defer(*DEFERRED_FIELDS).first()

    def _load_visible(self, proposals: QuerySet[Proposal], limit: int | None = None) -> list[Proposal]:
        """Return up to `limit` of `proposals` that the user may view, with their masks attached."""
        rows = list((self.changelist.visible_proposals & proposals).defer(*DEFERRED_FIELDS)[:limit])
        attach_masks(rows, self.policy)
        return rows

    def get_warnings(self) -> list[warnings.ProposalWarning]:
        proposal, compensation = self.proposal, self._latest_compensation
        ids: list[uuid.UUID | str | None] = [proposal.id, proposal.compensates_id]
        ids += [compensation.id if compensation else None, *(flag.earlier for flag in proposal.flags)]
        related = self._load_visible(Proposal.objects.filter(id__in=list(filter(None, ids))))
        result = warnings.build_warnings(proposal, self.policy, {str(row.id): row for row in related}, compensation)
        if "approve" in self.available_actions and (
            step := routing.find_step_blocked_by_vote(self.options.voter_ids, proposal, self.policy)
        ):
            text = _("One person counts once. If you approve at this step, too few remain in %s, and it will be stuck.")
            result.append(warnings.ProposalWarning("warn", _("You are needed later."), text % step.queue))
        return result

    @cached_property
    def evidence(self) -> EvidenceBuilder | None:
        """The evidence for the payment flags, while the proposal can still be stopped."""
        if not self.is_before_execution:
            return None
        return EvidenceBuilder(self.proposal, self.policy, self._load_visible, self.can_view_counterparties)

    @cached_property
    def counterparty_ids(self) -> list[str]:
        return list(
            self.proposal.lines.exclude(counterparty=None).values_list("counterparty", flat=True).distinct()[:2]
        )

    @cached_property
    def can_view_counterparties(self) -> bool:
        return can_view_counterparties(self.user)

    def get_rollback_requester(self) -> str:
        return rollback.get_rollback_requester(self.proposal.compensates_id)

    @cached_property
    def _context(self) -> dict[str, Any]:
        return self.mask.mask_document(self._revisions[0].context) if self._revisions else {}

    @cached_property
    def conversation(self) -> list[tuple[str, str]]:
        messages = self._context.get("messages")
        return [_render_message(message) for message in messages] if isinstance(messages, list) else []

    @cached_property
    def other_context(self) -> str:
        remainder = {key: value for key, value in self._context.items() if key != "messages" or not self.conversation}
        return ValueRenderer(remainder).render() if any(remainder.values()) else ""

    @cached_property
    def tool_description(self) -> str:
        return declarations.get_active_declaration(self.proposal.agent_id, self.proposal.action).get("description", "")

    def format_confidence(self) -> str:
        return "" if self.proposal.confidence is None else format_percentage(self.proposal.confidence)

    def has_agent_context(self) -> bool:
        texts = [self.proposal.reason, self.proposal.description, self.format_confidence(), self.tool_description]
        return any([*texts, self.conversation, self.other_context])

    @cached_property
    def steps(self) -> list[tuple[Step, list[Decision], bool]]:
        """The review steps, as (step, its votes, is current)."""
        proposal = self.proposal
        current = routing.get_current_step(proposal) if proposal.state == State.PENDING else None
        steps = proposal.steps if current or proposal.votes else ()
        return [(step, [vote for vote in proposal.votes if vote.step == step.name], step is current) for step in steps]

    def get_earlier_proposals(self) -> list[Proposal]:
        lines = PaymentLine.objects.filter(
            counterparty=self.counterparty_ids[0], counted_at__lt=self.proposal.counted_at
        )
        ids = lines.order_by("-counted_at").values("proposal")[: 10 * MAX_EARLIER_PROPOSALS]
        return self._load_visible(Proposal.objects.filter(id__in=ids).order_by("-counted_at"), MAX_EARLIER_PROPOSALS)

    @cached_property
    def notes(self) -> list[Note]:
        return list(self.proposal.notes.order_by("-id")[:MAX_NOTES])[::-1]

    def has_secrets(self) -> bool:
        """Return whether the page masks anything, even if only a credential in a note or a comment."""
        texts = [self.mask.mask_text(note.text) for note in self.notes] + [entry.comment for entry in self.timeline]
        return self.mask.has_secrets or any(PLACEHOLDER in text for text in texts)

    @cached_property
    def timeline(self) -> list[ProposalTimelineEntry]:
        return get_timelines([self.proposal])[str(self.proposal.id)]

    @cached_property
    def progress(self) -> list[tuple[object, str, bool]]:
        """The stages from proposal to receipt, as (label, severity, is current)."""
        state = State(self.proposal.state)
        if can_proceed(self.proposal.approve) or self.proposal.is_reserved or self.proposal.is_question:
            return []
        labels = [_("Proposed"), State.APPROVED.label, State.EXECUTING.label, _("Confirmed")]
        index = {State.APPROVED: 1, State.EXECUTING: 2}.get(state, 3 if self.proposal.attempts else 1)
        stages = [*((label, "good", False) for label in labels[:index]), (state.label, get_severity(state), True)]
        if state in (State.APPROVED, State.EXECUTING):
            stages += [(label, "", False) for label in labels[index + 1 :]]
        return stages

    @property
    def comment(self) -> str:
        is_ended_by_user = self.proposal.state in (State.REJECTED, State.CANCELLED, State.TAKEN_OVER)
        return self.proposal.comment if is_ended_by_user else ""

    @cached_property
    def result(self) -> str:
        return render_result(self.proposal, self.proposal.answer_schema)

    def get_result_files(self) -> list[Attachment]:
        return list(self.proposal.files.all()) if self.proposal.state == State.ANSWERED else []

    @cached_property
    def options(self) -> DecisionOptions:
        return get_decision_options(self.user, self.proposal)

    @cached_property
    def available_actions(self) -> set[str]:
        """The actions that the proposal's transitions and the user's permissions both allow."""
        proposal, compensation, actions = self.proposal, self._latest_compensation, set(self.options.types)
        if self.change:
            is_revocable = can_proceed(proposal.claim) and permissions.can_act_on_proposal(self.user, proposal)
            return {"revoke"} if is_revocable else actions
        if "give_back" in actions:
            return {"finish"}
        if self.colleagues.recipient_picker.is_available:
            actions.add("hand_over")
        if self.colleagues.approver_picker.is_available:
            actions.add("add_approver")
        is_rolling_back = compensation and (compensation.state not in NOT_LIVE_STATES or compensation.is_disputed)
        is_reversible = can_proceed(proposal.roll_back) and not rollback.get_irreversible_reason(proposal, self.policy)
        follow_ups = {
            "revoke": can_proceed(proposal.claim),  # An approval is revocable for as long as it is claimable.
            "reopen": can_proceed(proposal.reopen) and not (proposal.erased_at or proposal.is_disputed),
            "roll_back": is_reversible and not is_rolling_back,
        }
        if any(follow_ups.values()) and permissions.can_act_on_proposal(self.user, proposal):
            actions.update(name for name, is_possible in follow_ups.items() if is_possible)
        return actions if self.resolution_error else actions | self._resolution_actions

    @cached_property
    def resolution_outcomes(self) -> list[str]:
        """The outcomes that a resolution can record."""
        is_unknown = can_proceed(self.proposal.resolve)
        conditions = {"succeeded": self.proposal.is_disputed, "failed": self.proposal.has_disputed_success}
        return [outcome for outcome, is_reported in conditions.items() if is_unknown or is_reported]

    @property
    def _resolution_actions(self) -> set[str]:
        conditions = {"resolve": self.resolution_outcomes, "clear_alarm": self.proposal.alarm}
        return {name for name, is_possible in conditions.items() if is_possible}

    @cached_property
    def resolution_error(self) -> str:
        """Why this user may not resolve the proposal; "" if they may, or if there is nothing to resolve."""
        try:
            if self._resolution_actions:
                resolution.authorize_resolution(self.changelist.permissions, self.proposal, self.policy)
        except ForbiddenError as error:
            return error.detail
        return ""

    @cached_property
    def colleagues(self) -> ColleagueControls:
        return ColleagueControls(self.proposal, self.changelist.permissions)

    def has_buttons(self) -> bool:
        return bool(self.available_actions & BUTTON_ACTIONS)

    @property
    def unavailable_reason(self) -> str:
        if can_proceed(self.proposal.give_back) and "finish" not in self.available_actions:
            return _("%(person)s has taken this over.") % {"person": self.proposal.reserved_by}
        return self.options.unavailable_reason

    def get_comment_prompt(self) -> str:
        if self.change:
            return _("Comment for its author (needed to reject)")
        if self.proposal.is_question:
            return _("If you cannot answer, say why")
        if "reject" not in self.available_actions:
            return _("Reason, which the agent is told")
        if self.proposal.is_flagged:
            return _("It is flagged: say why, whether you approve or reject")
        if "request_changes" in self.available_actions:
            return _("Comment for the agent (needed to reject or request changes)")
        return _("Comment for the agent (needed to reject)")

    def get_vote_hint(self) -> str:
        hints = []
        if absent_name := self.options.on_behalf_of_name:
            hints.append(_("You decide in place of %(person)s.") % {"person": absent_name})
        if delegators := self.options.delegated_by:
            hints.append(_("You stand in for %(person)s, and vote in your own right.") % {"person": delegators})
        if "approve" in self.available_actions and (step := self.proposal.current_added_step):
            hints.append(_("%(person)s asked for this approval.") % {"person": step.added_by})
        if "approve" in self.available_actions and self.proposal.state == State.PENDING:
            is_final = self.options.is_final_vote
            hints.append(_("Yours is the last word.") if is_final else _("More approvals follow yours."))
        return " ".join(hints)

    def build_answer_form(self, data: QueryDict | None, files: MultiValueDict | None) -> ValueForm | None:
        """Return the form for the answer, or None if the user may not answer."""
        if "answer" not in self.available_actions:
            return None
        schema = self.proposal.answer_schema
        return ValueForm(data, files, schema=schema, label=_("Your answer"), store_upload=self._store_upload)

    def _store_upload(self, upload: UploadedFile) -> dict[str, Any]:
        agent, name = self.proposal.agent_id, upload.name or ""
        return store_attachment(by=self.user, via="admin", agent_name=agent, name=name, content=upload.read()).to_dict()

    @cached_property
    def answer_form(self) -> ValueForm | None:
        return self.build_answer_form(None, None)


def _render_message(message: object) -> tuple[str, str]:
    """Return the role of `message`, and its content as HTML."""
    if not isinstance(message, dict):
        return "", ValueRenderer(message).render()
    fields = {key: value for key, value in message.items() if key != "role" and value not in (None, "", [])}
    content = fields["content"] if list(fields) == ["content"] else fields
    return str(message.get("role", "")), ValueRenderer(content).render()
