"""The JSON representation of a proposal, for API responses, webhooks and the OpenAPI schema."""

from functools import cache

from rest_framework import serializers

from approvals.agent_messages import build_agent_message
from approvals.models import Proposal, State
from common.api.fields import AnyJSONField, JSONObjectField
from common.api.serializers import BlankAsNullField, PreparedSerializer
from sayso.exactjson import Raw

MAX_RENEWAL_INTERVAL_SECONDS = 60


class AttachmentSerializer(serializers.Serializer):
    id = serializers.UUIDField()
    name = serializers.CharField()
    sha256 = serializers.CharField()
    size = serializers.IntegerField()
    media_type = serializers.CharField()


class StepSerializer(PreparedSerializer):
    queue = serializers.CharField()
    quorum = serializers.IntegerField()


class DecisionSerializer(PreparedSerializer):
    type = serializers.CharField()
    by = serializers.CharField(source="by_name")
    on_behalf_of = BlankAsNullField(source="on_behalf_of_name", allow_null=True)
    at = serializers.DateTimeField()
    revision = serializers.IntegerField(help_text="The revision that the person saw.")
    comment = serializers.CharField()
    void = serializers.BooleanField()


class ProposalSerializer(PreparedSerializer):
    id = serializers.UUIDField()
    key = serializers.CharField()
    agent = serializers.CharField(source="agent_id")
    run = serializers.CharField(allow_null=True)
    action = BlankAsNullField(allow_null=True)
    question = serializers.CharField(allow_null=True)
    state = serializers.ChoiceField(State.values)
    revision = serializers.IntegerField()
    arguments = JSONObjectField(help_text="The current revision's. After a claim, run exactly these.")
    attachments = serializers.ListField(child=AttachmentSerializer())
    digest = serializers.CharField()
    edited = serializers.BooleanField(help_text="A person changed the arguments.")
    summary = serializers.CharField()
    labels = serializers.DictField(child=serializers.CharField(allow_blank=True), allow_null=True)
    requested_by = BlankAsNullField(allow_null=True)
    amount = serializers.CharField(allow_null=True)
    currency = BlankAsNullField(allow_null=True)
    flags = serializers.ListField(child=serializers.CharField())
    queue = serializers.CharField(source="queue_id")
    steps = StepSerializer(many=True)
    rules = serializers.ListField(child=serializers.CharField())
    policy_version = serializers.IntegerField()
    created_at = serializers.DateTimeField()
    due_at = serializers.DateTimeField(allow_null=True)
    url = serializers.CharField(help_text="Its page in the admin.")
    result = AnyJSONField(allow_null=True)
    checkpoint = JSONObjectField(allow_null=True)
    resume = serializers.BooleanField()
    claimed = serializers.BooleanField(help_text="The `claimant` of this request holds the claim.")
    renew_every = serializers.FloatField(help_text="Seconds between renewals while the tool runs.")
    reserved_by = serializers.CharField(allow_null=True, help_text="The person who is doing it themselves.")
    compensates = serializers.UUIDField(source="compensates_id", allow_null=True)
    erased = serializers.BooleanField()
    decisions = DecisionSerializer(source="cached_decisions", many=True)
    comment = serializers.CharField()
    message = serializers.CharField(help_text="What happened and what to do next, as text to pass to a model.")

    def get_question(self, proposal: Proposal) -> str | None:
        return proposal.question if proposal.is_question else None

    def get_arguments(self, proposal: Proposal) -> Raw:
        return Raw(proposal.arguments_json)

    def get_amount(self, proposal: Proposal) -> str | None:
        return None if proposal.amount is None else f"{proposal.amount:f}"

    def get_flags(self, proposal: Proposal) -> list[str]:
        return proposal.flag_names

    def get_result(self, proposal: Proposal) -> Raw | None:
        return Raw(proposal.result_json) if proposal.result_json else None

    def get_checkpoint(self, proposal: Proposal) -> Raw | None:
        return Raw(proposal.checkpoint_json) if proposal.checkpoint_json and self.context["for_agent"] else None

    def get_claimed(self, proposal: Proposal) -> bool:
        return self.context["claimed"]

    def get_renew_every(self, proposal: Proposal) -> float:
        """Return at most a third of the claim's lease, so that two renewals can be lost."""
        if not (self.context["claimed"] and proposal.due_at):
            return MAX_RENEWAL_INTERVAL_SECONDS
        return min(round((proposal.due_at - proposal.changed_at).total_seconds() / 3, 2), MAX_RENEWAL_INTERVAL_SECONDS)

    def get_reserved_by(self, proposal: Proposal) -> str | None:
        is_reserved = proposal.is_reserved and proposal.state in (State.EXECUTING, State.UNKNOWN)
        return proposal.cached_decisions[-1].by_name if is_reserved else None

    def get_erased(self, proposal: Proposal) -> bool:
        return proposal.erased_at is not None

    def get_message(self, proposal: Proposal) -> str:
        return build_agent_message(proposal)


def serialize_proposal(proposal: Proposal, for_agent: bool, *, claimed: bool = False) -> dict[str, object]:
    """Return the JSON of `proposal`. It includes the checkpoint only if `for_agent` is true."""
    return _get_shared_serializer(for_agent=for_agent, claimed=claimed).to_representation(proposal)


@cache
def _get_shared_serializer(**context: bool) -> ProposalSerializer:
    return ProposalSerializer(context=context)
