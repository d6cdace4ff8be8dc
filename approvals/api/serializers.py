"""Request bodies, query parameters and response envelopes. A class name determines its OpenAPI component name."""

from typing import Any

from django.conf import settings
from drf_spectacular.utils import extend_schema_field, extend_schema_serializer
from rest_framework import serializers
from rest_framework.serializers import DictField, ListField

from approvals.models import PRIORITIES, State
from approvals.policy.decision_types import DECISION_TYPES
from approvals.serializers import ProposalSerializer
from common.api.fields import (
    ActionNameField,
    AnyJSONField,
    CheckpointVersionField,
    JSONObjectField,
    StrictBooleanField,
    StrictCharField,
    StrictChoiceField,
    StrictIntegerField,
    StrictNumberField,
    StrictUUIDField,
)
from common.api.serializers import StrictSerializer

MAX_WAIT_SECONDS = 60
MAX_TEXT_LENGTH = 20_000
MAX_ATTACHMENTS = 20


def _build_long_text_field(**kwargs: Any) -> StrictCharField:
    return StrictCharField(MAX_TEXT_LENGTH, required=False, **kwargs)


def _build_attachments_field() -> ListField:
    return ListField(
        child=StrictUUIDField(), required=False, max_length=MAX_ATTACHMENTS, help_text="Ids from `POST attachments`."
    )


def _build_revision_field() -> StrictIntegerField:
    return StrictIntegerField(min_value=1, help_text="The revision that the caller saw.")


class ActionNameSerializer(StrictSerializer):
    name = ActionNameField(200)


class DeclarationSerializer(StrictSerializer):
    description = _build_long_text_field()
    schema = JSONObjectField(required=False, help_text="JSON Schema of the arguments.")
    hints = JSONObjectField(required=False, help_text="Suggestions for the policy admin. They never change an outcome.")


class CheckpointSerializer(StrictSerializer):
    version = CheckpointVersionField()
    state = AnyJSONField(required=False, allow_null=True)


class NewProposalSerializer(StrictSerializer):
    key = StrictCharField(255, help_text="Unique per agent, and never expires. A repeat returns the same proposal.")
    action = ActionNameField(200, required=False)
    arguments = JSONObjectField(required=False)
    question = _build_long_text_field(help_text="Instead of `action` and `arguments`.")
    answer_schema = JSONObjectField(required=False)
    queue = StrictCharField(100, required=False, help_text="A question's queue; `default` if omitted.")
    run = StrictCharField(200, required=False)
    reason = _build_long_text_field()
    confidence = StrictNumberField(required=False, min_value=0, max_value=1)
    requested_by = StrictCharField(
        254, required=False, help_text="The username, address, name or alias of whom the agent acts for."
    )
    priority = StrictChoiceField(PRIORITIES, required=False)
    description = _build_long_text_field(help_text="Shown as plain text.")
    review = StrictBooleanField(required=False, help_text="Require a review, whatever the rules allow.")
    allowed_decisions = ListField(
        child=StrictChoiceField(("approve", "edit", "reject", "take_over")),
        required=False,
        max_length=4,
        help_text="Can only narrow what the action allows.",
    )
    accepts_changes = StrictBooleanField(
        required=False, help_text="Offer `request_changes`. The agent must then handle `change_request`."
    )
    attachments = _build_attachments_field()
    labels = DictField(child=StrictCharField(200, allow_blank=True), required=False, help_text="Display names of ids.")
    context: Any = JSONObjectField(required=False, help_text="`messages`, `model`, `tools` and free keys.")
    checkpoint = CheckpointSerializer(required=False, help_text="Opaque, and never shown to a user.")
    resume = StrictBooleanField(
        required=False, help_text="Queue a resumption at the outcome. Default with a checkpoint or webhook."
    )
    claimant = StrictCharField(200, required=False, help_text="Claim in the same request, if policy approves it.")
    declare = DeclarationSerializer(required=False, help_text="As `PUT actions/{name}`.")


class NewRevisionSerializer(StrictSerializer):
    revision = _build_revision_field()
    arguments = JSONObjectField()
    attachments = _build_attachments_field()
    comment = _build_long_text_field(help_text="Explains the revision. It is the reply to an open change request.")
    request = StrictIntegerField(
        required=False, min_value=1, help_text="The `number` of the last change request seen. A later one is a 409."
    )


class ReplySerializer(StrictSerializer):
    request = StrictIntegerField(min_value=1, help_text="The `number` of the proposal's `change_request`.")
    comment = StrictCharField(MAX_TEXT_LENGTH)


class CommentSerializer(StrictSerializer):
    comment = _build_long_text_field()


class HandOverSerializer(CommentSerializer):
    to = StrictCharField(254, help_text="A username or e-mail address.")


class NewDecisionSerializer(CommentSerializer):
    type = StrictChoiceField(DECISION_TYPES)
    revision = _build_revision_field()
    arguments = JSONObjectField(required=False, help_text="For `edit`: all of the new arguments.")
    result = AnyJSONField(required=False, allow_null=True, help_text="For `answer`, and to finish a `take_over`.")


class BatchDecisionSerializer(CommentSerializer):
    proposal = StrictUUIDField()
    type = StrictChoiceField(("approve", "reject"))
    revision = _build_revision_field()


class ClaimSerializer(StrictSerializer):
    claimant = StrictCharField(200, help_text="Any string that is unique to this attempt.")


class ReceiptSerializer(ClaimSerializer):
    outcome = StrictChoiceField(("succeeded", "failed", "unknown"))
    result = AnyJSONField(required=False, allow_null=True)


class ResolutionSerializer(CommentSerializer):
    outcome = StrictChoiceField(("succeeded", "failed"))
    result = AnyJSONField(required=False, allow_null=True)


class PullSerializer(StrictSerializer):
    limit = StrictIntegerField(required=False, min_value=1, max_value=500)
    lease = StrictNumberField(required=False, min_value=0, max_value=86400, help_text="Seconds; 60 by default.")


def _build_batch_field(item_serializer: type[StrictSerializer]) -> ListField:
    @extend_schema_field(item_serializer)
    class UnvalidatedField(AnyJSONField):
        """The view validates each item separately, so that an invalid item does not fail the batch."""

    return ListField(child=UnvalidatedField(allow_null=True), max_length=settings.SAYSO_MAX_BATCH)


class ProposalBatchSerializer(StrictSerializer):
    proposals = _build_batch_field(NewProposalSerializer)


class DecisionBatchSerializer(StrictSerializer):
    decisions = _build_batch_field(BatchDecisionSerializer)


class WaitQuerySerializer(StrictSerializer):
    wait = serializers.DecimalField(
        None, None, required=False, min_value=0, max_value=MAX_WAIT_SECONDS, help_text="Seconds to wait for a change."
    )


class WaitUntilQuerySerializer(WaitQuerySerializer):
    until = StrictChoiceField(("decided", "finished"), required=False, help_text="`finished` also awaits the receipt.")


class ProposalListQuerySerializer(StrictSerializer):
    state = StrictChoiceField(State.values, required=False)
    run = StrictCharField(200, required=False)
    queue = StrictCharField(100, required=False)
    action = StrictCharField(200, required=False)
    agent = StrictCharField(100, required=False)
    key = StrictCharField(255, required=False)
    before = StrictUUIDField(required=False, help_text="Continue after this id. `next` sets it.")
    limit = serializers.IntegerField(required=False, min_value=1, max_value=500, help_text="50 by default.")


class RunQuerySerializer(StrictSerializer):
    agent = StrictCharField(100, required=False, help_text="For a user, if several agents have a run of this name.")


class UploadQuerySerializer(StrictSerializer):
    name = StrictCharField(1000)
    proposal = StrictUUIDField(required=False, help_text="For a user: the question that the file answers.")


# The remaining serializers describe responses in the OpenAPI schema.


class ProblemSerializer(serializers.Serializer):
    type = serializers.CharField()
    title = serializers.CharField()
    status = serializers.IntegerField()
    code = serializers.CharField()
    detail = serializers.CharField()
    field = serializers.CharField(required=False)
    proposal = ProposalSerializer(required=False)


class ProposalsSerializer(serializers.Serializer):
    results = ProposalSerializer(many=True)


@extend_schema_serializer(many=False)
class ProposalPageSerializer(ProposalsSerializer):
    next = serializers.CharField(allow_null=True)


class BatchItemSerializer(serializers.Serializer):
    status = serializers.IntegerField()
    proposal = ProposalSerializer(required=False)
    problem = ProblemSerializer(required=False)


class BatchResultsSerializer(serializers.Serializer):
    results = BatchItemSerializer(many=True)


class NotUndoneSerializer(serializers.Serializer):
    proposal = serializers.UUIDField()
    summary = serializers.CharField()
    why = serializers.CharField()


class RunRollbackSerializer(ProposalsSerializer):
    will_undo = serializers.ListField(child=serializers.UUIDField(), help_text="The steps, in rollback order.")
    cannot_undo = NotUndoneSerializer(many=True)
    cancelled = serializers.ListField(child=serializers.UUIDField(), help_text="The unclaimed steps just cancelled.")
    cancelled_count = serializers.IntegerField(help_text="Includes the cancelled steps that the caller may not see.")


class DeclaredSerializer(serializers.Serializer):
    name = serializers.CharField()
    waiting = serializers.BooleanField(help_text="The change waits for a policy admin.")


class ResumptionSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    proposal = ProposalSerializer()


class ResumptionsSerializer(serializers.Serializer):
    results = ResumptionSerializer(many=True)


class AcknowledgedSerializer(serializers.Serializer):
    id = serializers.UUIDField()
