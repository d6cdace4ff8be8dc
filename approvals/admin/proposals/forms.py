"""The forms of a proposal's detail page. Each `save` calls one service and returns the success message."""

import re
from datetime import timedelta
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy
from django_fsm import can_proceed

from agents.http import AdminRequest
from approvals import permissions
from approvals.admin.fields import parse_json_input
from approvals.admin.proposals.detail import ProposalDetail
from approvals.admin.proposals.value_display import ValueRenderer
from approvals.admin.user_picker import UsernameField
from approvals.models import Decision, Proposal, Revision, State
from approvals.policy.payments import MAX_LINES
from approvals.services import added_approvers, cancellation, hand_overs, receipts
from approvals.services.decisions import decide_proposal
from approvals.services.dismissals import dismiss_duplicate
from approvals.services.locking import build_wrong_state_error
from approvals.services.notes import add_note
from approvals.templatetags.proposals import format_summary
from common.exceptions import ConflictError, ForbiddenError, InvalidInputError

DOUBLE_SUBMIT_WINDOW = timedelta(seconds=10)
REVISION_ERRORS = dict.fromkeys(
    ["required", "invalid", "min_value", "max_value"],
    gettext_lazy("The form did not say which revision you saw. Send it again."),
)


class TextField(forms.CharField):
    """Optional text with LF line endings. The service that receives it decides whether it may be empty."""

    def __init__(self) -> None:
        super().__init__(required=False)

    def to_python(self, value: str | None) -> str:
        return (value or "").replace("\r\n", "\n").strip()


class ProposalActionForm(forms.Form):
    """The base class of these forms, and the form for an unknown `type`."""

    redirects_to_next = False  # Whether success opens the next proposal instead of this one.
    type = TextField()
    comment = TextField()
    revision = forms.IntegerField(required=False, min_value=0, max_value=10**9 - 1, error_messages=REVISION_ERRORS)

    def __init__(self, request: AdminRequest, detail: ProposalDetail) -> None:
        super().__init__(request.POST, request.FILES)
        self.detail, self.proposal = detail, detail.proposal
        self.service_kwargs: dict[str, Any] = {"by": request.user, "via": "admin", "proposal_id": self.proposal.id}
        self.submitted_values = {name: TextField().clean(request.POST.get(name)) for name in request.POST}

    def require_valid(self) -> None:
        """Raise the first validation error as InvalidInputError, so that the page reports it like a service's."""
        for name, errors in self.errors.items():
            raise InvalidInputError(str(errors[0]), field=name)

    def save(self) -> str:
        raise InvalidInputError(_("The form did not say what to do. Press one of its buttons."), field="type")

    def format_message(self, template: str, **params: str) -> str:
        return template % {"what": format_summary(self.proposal), **params}

    def get_stale_revision(self, proposal: Proposal) -> Revision | None:
        """Return the revision on which this form was rendered, if `proposal` has a newer one."""
        if self.has_error("revision") or not (number := self.cleaned_data["revision"]):
            return None
        return proposal.revisions.filter(number=number, number__lt=proposal.revision).first()

    def get_unsaved_input(self, available_actions: set[str]) -> list[str]:
        """Return the submitted text, unless a page with `available_actions` has a form that redisplays it."""
        if ("resolve" if isinstance(self, ResolveForm) else self.cleaned_data["type"]) in available_actions:
            return []
        return [text for name, text in self.submitted_values.items() if re.fullmatch("comment|result|value[^~]*", name)]


class ResultForm(ProposalActionForm):
    result = TextField()
    is_json = forms.BooleanField(required=False)

    def clean(self) -> None:
        text = self.cleaned_data["result"]
        try:
            is_json = text and self.cleaned_data["is_json"]
            self.cleaned_data["result"] = parse_json_input(text) if is_json else text or None
        except forms.ValidationError as error:
            self.add_error("result", error)


class DecisionForm(ProposalActionForm):
    redirects_to_next = True
    revision = forms.IntegerField(min_value=0, max_value=10**9 - 1, error_messages=REVISION_ERRORS)

    def save_decision(self, decision_type: str, **kwargs: Any) -> Proposal:
        revision, comment = self.cleaned_data["revision"], self.cleaned_data["comment"]
        return decide_proposal(**self.service_kwargs, type=decision_type, revision=revision, comment=comment, **kwargs)

    def is_duplicate(self, proposal: Proposal, decision_type: str) -> bool:
        """Return whether the user made this same decision on `proposal` within DOUBLE_SUBMIT_WINDOW."""
        expected = (self.detail.user.pk, decision_type, self.cleaned_data["revision"], self.cleaned_data["comment"])
        return any(
            (decision.by_id, decision.type, decision.revision, decision.comment) == expected
            for decision in proposal.cached_decisions
            if not decision.void and timezone.now() - decision.at < DOUBLE_SUBMIT_WINDOW
        )


class ApproveOrRejectForm(DecisionForm):
    """Also requests changes, which has the same fields and the same handling of a double submission."""

    def save(self) -> str:
        decision_type = self.cleaned_data["type"]
        try:
            proposal = self.save_decision(decision_type)
        except ConflictError:
            proposal = permissions.get_visible_proposal(self.detail.user, self.proposal.id)
            if not self.is_duplicate(proposal, decision_type):
                raise
        if decision_type == "request_changes":
            return self.format_message(_("Changes requested: “%(what)s”."))
        if decision_type == "reject":
            return self.format_message(_("Rejected: “%(what)s”."))
        if proposal.is_configuration_change and proposal.state == State.FAILED:
            raise ConflictError(_("It was not applied. %s") % proposal.result)
        if proposal.state == State.PENDING and proposal.assignee:
            template = _("Your approval of “%(what)s” is counted. It now waits for %(person)s.")
            return self.format_message(template, person=proposal.assignee)
        if proposal.state == State.PENDING:
            template = _("Your approval of “%(what)s” is counted. It now waits in %(queue)s.")
            return self.format_message(template, queue=proposal.queue_id)
        return self.format_message(_("Approved: “%(what)s”."))


class AnswerForm(DecisionForm):
    shown = TextField()  # The digest of the answer that the user confirmed.

    def __init__(self, request: AdminRequest, detail: ProposalDetail) -> None:
        super().__init__(request, detail)
        detail.answer_form = detail.build_answer_form(request.POST, request.FILES)

    def save(self) -> str:
        """Return "" without saving if the answer is invalid, or has a normalised number that is not yet confirmed."""
        if not (value_form := self.detail.answer_form):  # Checked before validation, which stores uploads.
            reason = self.detail.unavailable_reason
            raise ForbiddenError(reason) if reason else build_wrong_state_error(self.proposal)
        if not value_form.is_valid():
            return ""
        if value_form.has_normalized_number and self.cleaned_data["shown"] != value_form.digest:
            self.detail.answer_preview = ValueRenderer(value_form.value, self.proposal.answer_schema).render()
            return ""
        self.save_decision("answer", result=value_form.value)
        return self.format_message(_("Answered: “%(what)s”."))


class ReservationForm(DecisionForm):
    redirects_to_next = False

    def save(self) -> str:
        decision_type = self.cleaned_data["type"]
        self.save_decision(decision_type)
        return _("It is reserved for you.") if decision_type == "take_over" else _("It is back in its queue.")


class FinishTakeOverForm(DecisionForm, ResultForm):
    def clean(self) -> None:
        if not self.cleaned_data["result"]:
            raise forms.ValidationError({"result": _("Enter the result, so that the agent knows what was done.")})
        super().clean()

    def save(self) -> str:
        self.save_decision("take_over", result=self.cleaned_data["result"])
        return self.format_message(_("Recorded as done by you: “%(what)s”."))


class HandOverForm(ProposalActionForm):
    redirects_to_next = True
    to = UsernameField(required=False)

    def save(self) -> str:
        to, replaced_names = self.cleaned_data["to"], [name for name, _vote in self.detail.colleagues.own_hand_overs]
        hand_overs.hand_over_proposal(**self.service_kwargs, to=to, comment=self.cleaned_data["comment"])
        message = self.format_message(_("Handed over to %(to)s: “%(what)s”."), to=to)
        if replaced_names := [name for name in replaced_names if name != to]:
            return f"{message} {_describe_withdrawal(replaced_names)}"
        return message


class WithdrawHandOverForm(ProposalActionForm):
    def save(self) -> str:
        withdrawal = hand_overs.withdraw_hand_over(**self.service_kwargs)
        return _describe_withdrawal(withdrawal.recipient_names) + _describe_voided_votes(withdrawal.voided_votes)


class AddApproverForm(ProposalActionForm):
    redirects_to_next = True
    approver = TextField()

    def save(self) -> str:
        data = self.cleaned_data
        proposal = added_approvers.add_approver(
            **self.service_kwargs, approver=data["approver"], comment=data["comment"]
        )
        template = _("%(person)s is added as an approver of “%(what)s”. It comes back once they approve.")
        return self.format_message(template, person=proposal.added_steps[-1].assignee)


class RemoveApproverForm(ProposalActionForm):
    username = TextField()

    def save(self) -> str:
        username = self.cleaned_data["username"]
        voided_votes = added_approvers.remove_approver(**self.service_kwargs, approver=username)
        return _("%s is no longer an approver.") % username + _describe_voided_votes(voided_votes)


def _describe_withdrawal(recipient_names: list[str]) -> str:
    return _("The hand-over to %s is withdrawn.") % ", ".join(recipient_names)


def _describe_voided_votes(votes: list[Decision]) -> str:
    return "".join(" " + _("The approval by %s is void.") % vote.by_name for vote in votes)


class RevokeForm(ProposalActionForm):
    def save(self) -> str:
        if not can_proceed(self.proposal.claim):  # `cancel_proposal` would also accept one that is not approved.
            raise build_wrong_state_error(self.proposal)
        cancellation.cancel_proposal(**self.service_kwargs, comment=self.cleaned_data["comment"])
        return _("The approval is revoked, and nothing will run.")


class ReopenForm(ProposalActionForm):
    def save(self) -> str:
        cancellation.reopen_proposal(**self.service_kwargs, comment=self.cleaned_data["comment"])
        return _("It is open again, with no approvals.")


class ResolveForm(ResultForm):
    def save(self) -> str:
        data = self.cleaned_data
        receipts.resolve_outcome(
            **self.service_kwargs, outcome=data["type"], result=data["result"], comment=data["comment"]
        )
        return _("The outcome is recorded.")


class ClearAlarmForm(ProposalActionForm):
    def save(self) -> str:
        receipts.clear_alarm(**self.service_kwargs, comment=self.cleaned_data["comment"])
        return _("The alarm is cleared.")


class NotDuplicateForm(DecisionForm):
    redirects_to_next = False
    line = forms.IntegerField(min_value=0, max_value=MAX_LINES)

    def save(self) -> str:
        data = self.cleaned_data
        dismiss_duplicate(
            **self.service_kwargs, revision=data["revision"], line_index=data["line"], comment=data["comment"]
        )
        return _("Recorded: it is not a duplicate. It still needs its decision.")


class NoteForm(ProposalActionForm):
    text = TextField()

    def save(self) -> str:
        add_note(**self.service_kwargs, text=self.cleaned_data["text"])
        return _("Your note is saved.")


FORMS_BY_TYPE: dict[str, type[ProposalActionForm]] = {
    **dict.fromkeys(["approve", "reject", "request_changes"], ApproveOrRejectForm),
    **dict.fromkeys(["take_over", "give_back"], ReservationForm),
    **dict.fromkeys(["succeeded", "failed"], ResolveForm),
    "answer": AnswerForm,
    "finish": FinishTakeOverForm,
    "hand_over": HandOverForm,
    "withdraw_hand_over": WithdrawHandOverForm,
    "add_approver": AddApproverForm,
    "remove_approver": RemoveApproverForm,
    "revoke": RevokeForm,
    "reopen": ReopenForm,
    "clear_alarm": ClearAlarmForm,
    "not_duplicate": NotDuplicateForm,
    "note": NoteForm,
}
