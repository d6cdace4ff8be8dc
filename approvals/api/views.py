"""Each action validates its input and calls one service. Its docstring is its description in the OpenAPI schema."""

from collections.abc import Callable, Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any, NoReturn
from uuid import UUID

from django.conf import settings
from django.db.models import Prefetch, QuerySet, prefetch_related_objects
from django.http import HttpRequest, HttpResponse
from django.views.decorators.csrf import csrf_exempt
from drf_spectacular.types import OpenApiTypes
from drf_spectacular.utils import extend_schema
from rest_framework.decorators import action
from rest_framework.request import Request
from rest_framework.response import Response
from rest_framework.viewsets import ViewSet

from agents import outbox
from agents.models import Agent
from approvals import permissions
from approvals.api import serializers
from approvals.api.exceptions import PROBLEM_CONTENT_TYPE, convert_exception, serialize_error
from approvals.api.pagination import ProposalPagination
from approvals.api.permissions import AgentRequest, CallerRequest, IsAgent, IsUser, UserRequest
from approvals.models import UNDECIDED_STATES, Decision, Proposal, State
from approvals.policy import versions
from approvals.serializers import AttachmentSerializer, ProposalSerializer, serialize_proposal
from approvals.services import (
    attachments,
    cancellation,
    change_requests,
    claims,
    decisions,
    declarations,
    hand_overs,
    proposals,
    receipts,
    rollback,
)
from common.api.parsers import read_limited_body
from common.exceptions import ConflictError, ForbiddenError, InvalidInputError, NotFoundError
from sayso import exactjson

SUSPEND_META_KEY = "sayso.suspension"
ERROR_STATUSES = (400, 401, 403, 404, 409, 413, 422, 429, 503)

ItemResult = tuple[int, dict[str, object]]  # An HTTP status and a serialized proposal.


def document_api(operation_id: str, schema: object = ProposalSerializer, *statuses: object, **options: Any) -> Callable:
    """Return `extend_schema` with the error responses, and with `schema` for each of `statuses` (200 by default)."""
    errors = {(status, PROBLEM_CONTENT_TYPE): serializers.ProblemSerializer for status in ERROR_STATUSES}
    responses: dict = dict.fromkeys(statuses or [200], schema)
    return extend_schema(operation_id, responses=responses | errors, **options)


def format_wait_state(state: str, awaits_agent: bool) -> str:
    """Return the value whose change makes the server run a proposal's suspended long poll again."""
    return "changes_requested" if awaits_agent else state


class BaseViewSet(ViewSet):
    request: CallerRequest
    lookup_field = "id"
    lookup_value_converter = "uuid"

    def check_permissions(self, request: Request) -> None:
        if self.action not in (None, "metadata"):  # A 405 or an OPTIONS response is the same for agents and users.
            super().check_permissions(request)

    def permission_denied(self, request: Request, message: str | None = None, code: str | None = None) -> NoReturn:
        self.check_throttles(request)  # DRF would exempt forbidden requests from the rate limit.
        super().permission_denied(request, message, code)

    def serialize_proposal(self, proposal: Proposal, *, claimed: bool = False) -> dict[str, object]:
        return serialize_proposal(proposal, isinstance(self.request.user, Agent), claimed=claimed)

    def suspend_response(self, timeout: Decimal | None, topic: str, last_state: str = "") -> None:
        """Have the server delay the response up to `timeout` seconds, and retry when `topic` leaves `last_state`."""
        if timeout:
            self.request.META[SUSPEND_META_KEY] = (topic, last_state, float(timeout))

    def suspend_on_proposal(self, timeout: Decimal | None, proposal: Proposal) -> None:
        """Delay the response until `proposal` changes, unless the caller is its agent and has a change request."""
        if not (proposal.awaits_agent and isinstance(self.request.user, Agent)):
            last_state = format_wait_state(proposal.state, proposal.awaits_agent)
            self.suspend_response(timeout, f"proposal:{proposal.id}", last_state)

    def process_batch(self, items: Iterable[object], process_item: Callable[[object], ItemResult]) -> Response:
        """Call `process_item` for each of `items` in order. Each has its own transaction and its own result."""
        results = []
        for item in items:
            try:
                status, proposal = process_item(item)
                results.append({"status": status, "proposal": proposal})
            except Exception as exception:
                if not (error := convert_exception(exception)):
                    raise
                problem = serialize_error(error, for_agent=isinstance(self.request.user, Agent))
                results.append({"status": error.status, "problem": problem})
        return Response({"results": results})


class ProposalViewSet(BaseViewSet):
    pagination_class = ProposalPagination

    def get_permissions(self) -> Sequence:
        return [IsAgent()] if self.action == "create" else super().get_permissions()

    @document_api(
        "list_proposals", serializers.ProposalPageSerializer, parameters=[serializers.ProposalListQuerySerializer]
    )
    def list(self, request: CallerRequest) -> Response:
        """List the proposals that are visible to the caller, newest first."""
        query = serializers.ProposalListQuerySerializer.parse_query(request)
        filters = {name: value for name, value in query.items() if name not in ("before", "limit")}
        paginator = self.pagination_class()
        page = paginator.paginate_queryset(self._filter_visible_proposals(filters), request)
        prefetch_related_objects(page, Prefetch("decisions", Decision.objects.order_by("id"), "cached_decisions"))
        if undecided := [proposal for proposal in page if proposal.state in UNDECIDED_STATES]:
            policy = versions.get_current_version().policy
            for proposal in undecided:
                proposal.current_policy = policy
        return paginator.get_paginated_response([self.serialize_proposal(proposal) for proposal in page])

    @document_api("propose", ProposalSerializer, 200, 201, request=serializers.NewProposalSerializer)
    def create(self, request: AgentRequest) -> Response:
        """Propose an action or ask a question. A repeated `key` returns 200 with the existing proposal."""
        status, proposal = self._submit_proposal(request.user, request.data)
        return Response(proposal, status=status)

    @document_api("propose_batch", serializers.BatchResultsSerializer, request=serializers.ProposalBatchSerializer)
    @action(detail=False, methods=["post"], url_path="batch", permission_classes=[IsAgent])
    def create_batch(self, request: AgentRequest) -> Response:
        """Submit `proposals` in order. Each succeeds or fails independently, and counts in the totals of later ones."""
        items = serializers.ProposalBatchSerializer.parse_data(request.data)["proposals"]
        return self.process_batch(items, lambda item: self._submit_proposal(request.user, item))

    @document_api("get_proposal", parameters=[serializers.WaitUntilQuerySerializer])
    def retrieve(self, request: CallerRequest, id: UUID) -> Response:
        """Return the proposal. With `wait`, the response is delayed until a user decides or requests changes."""
        query = serializers.WaitUntilQuerySerializer.parse_query(request)
        proposal = permissions.get_visible_proposal(request.user, id)
        awaits_receipt = query.get("until") == "finished" and proposal.state in (State.APPROVED, State.EXECUTING)
        if proposal.is_awaiting_user or awaits_receipt:
            self.suspend_on_proposal(query.get("wait"), proposal)
        return Response(self.serialize_proposal(proposal))

    @document_api("revise", request=serializers.NewRevisionSerializer)
    @action(detail=True, methods=["post"], url_path="revisions", permission_classes=[IsAgent])
    def revise(self, request: AgentRequest, id: UUID) -> Response:
        """Replace the arguments of a pending proposal. It is routed again, and earlier votes are void."""
        data = serializers.NewRevisionSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(proposals.revise_proposal(agent=request.user, proposal_id=id, **data)))

    @document_api("reply", request=serializers.ReplySerializer)
    @action(detail=True, methods=["post"], url_path="replies", permission_classes=[IsAgent])
    def reply(self, request: AgentRequest, id: UUID) -> Response:
        """Reply to a change request without revising the arguments. Earlier votes stand."""
        data = serializers.ReplySerializer.parse_data(request.data)
        proposal = change_requests.reply_to_change_request(agent=request.user, proposal_id=id, **data)
        return Response(self.serialize_proposal(proposal))

    @document_api("decide", request=serializers.NewDecisionSerializer)
    @action(detail=True, methods=["post"], url_path="decisions", permission_classes=[IsUser])
    def decide(self, request: UserRequest, id: UUID) -> Response:
        """Approve, edit, reject, answer, take over or request changes to the given `revision`."""
        data = serializers.NewDecisionSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(decisions.decide_proposal(by=request.user, proposal_id=id, **data)))

    @document_api("hand_over", request=serializers.HandOverSerializer)
    @action(detail=True, methods=["post"], url_path="hand-over", permission_classes=[IsUser])
    def hand_over(self, request: UserRequest, id: UUID) -> Response:
        """Delegate the caller's decision on this proposal to the user `to`, replacing their earlier hand-over."""
        data = serializers.HandOverSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(hand_overs.hand_over_proposal(by=request.user, proposal_id=id, **data)))

    @document_api("cancel", request=serializers.CommentSerializer)
    @action(detail=True, methods=["post"])
    def cancel(self, request: CallerRequest, id: UUID) -> Response:
        """Withdraw a proposal, or revoke an unclaimed approval."""
        data = serializers.CommentSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(cancellation.cancel_proposal(by=request.user, proposal_id=id, **data)))

    @document_api("reopen", request=serializers.CommentSerializer)
    @action(detail=True, methods=["post"])
    def reopen(self, request: CallerRequest, id: UUID) -> Response:
        """Return an expired or failed proposal to review."""
        data = serializers.CommentSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(cancellation.reopen_proposal(by=request.user, proposal_id=id, **data)))

    @document_api("claim", parameters=[serializers.WaitQuerySerializer], request=serializers.ClaimSerializer)
    @action(detail=True, methods=["post"], permission_classes=[IsAgent])
    def claim(self, request: AgentRequest, id: UUID) -> Response:
        """Claim an approval. Only the winner gets 200, and runs the returned `arguments`. `wait` awaits a decision."""
        query = serializers.WaitQuerySerializer.parse_query(request)
        data = serializers.ClaimSerializer.parse_data(request.data)
        try:
            proposal = claims.claim_proposal(agent=request.user, proposal_id=id, **data)
        except ConflictError as conflict:
            if conflict.proposal.is_awaiting_user:
                self.suspend_on_proposal(query.get("wait"), conflict.proposal)
            raise
        return Response(self.serialize_proposal(proposal, claimed=True))

    @document_api("renew", request=serializers.ClaimSerializer)
    @action(detail=True, methods=["post"], url_path="renew", permission_classes=[IsAgent])
    def renew_claim(self, request: AgentRequest, id: UUID) -> Response:
        """Extend the claim of `claimant` while the tool is running."""
        data = serializers.ClaimSerializer.parse_data(request.data)
        proposal = claims.renew_claim(agent=request.user, proposal_id=id, **data)
        return Response(self.serialize_proposal(proposal, claimed=True))

    @document_api("file_receipt", request=serializers.ReceiptSerializer)
    @action(detail=True, methods=["post"], url_path="receipt", permission_classes=[IsAgent])
    def file_receipt(self, request: AgentRequest, id: UUID) -> Response:
        """Report the `outcome`; `failed` means certainly no effect. Idempotent, and recorded however late."""
        data = serializers.ReceiptSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(receipts.record_receipt(agent=request.user, proposal_id=id, **data)))

    @document_api("resolve", request=serializers.ResolutionSerializer)
    @action(detail=True, methods=["post"], url_path="resolve")
    def resolve_outcome(self, request: CallerRequest, id: UUID) -> Response:
        """Resolve an `unknown` outcome after a lookup. A user needs a `comment` and the last step's authority."""
        data = serializers.ResolutionSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(receipts.resolve_outcome(by=request.user, proposal_id=id, **data)))

    @document_api("roll_back", request=serializers.CommentSerializer)
    @action(detail=True, methods=["post"], url_path="rollback")
    def roll_back(self, request: CallerRequest, id: UUID) -> Response:
        """Create and return the compensating proposal, which a user must approve."""
        data = serializers.CommentSerializer.parse_data(request.data)
        return Response(self.serialize_proposal(rollback.roll_back_proposal(by=request.user, proposal_id=id, **data)))

    def _submit_proposal(self, agent: Agent, body: object) -> ItemResult:
        data = serializers.NewProposalSerializer.parse_data(body)
        proposal, created = proposals.submit_proposal(agent=agent, **data)
        claimed = claims.holds_claim(proposal, data.get("claimant", ""))
        return 201 if created else 200, self.serialize_proposal(proposal, claimed=claimed)

    def _filter_visible_proposals(self, filters: dict[str, object]) -> QuerySet[Proposal]:
        if isinstance(self.request.user, Agent):
            return permissions.get_visible_proposals(self.request.user).filter(**filters)
        user_permissions = permissions.UserPermissions(self.request.user)
        queryset = user_permissions.get_visible_proposals().filter(user_permissions.build_visibility_prefilter())
        if "key" in filters:  # The index on `key` has `agent` as its first column.
            queryset = queryset.filter(agent__in=list(Agent.objects.values_list("name", flat=True)))
        return queryset.filter(**filters)


class DecisionViewSet(BaseViewSet):
    permission_classes = [IsUser]

    @document_api("decide_batch", serializers.BatchResultsSerializer, request=serializers.DecisionBatchSerializer)
    @action(detail=False, methods=["post"], url_path="batch")
    def create_batch(self, request: UserRequest) -> Response:
        """Approve or reject several proposals independently. A flagged proposal cannot be approved in a batch."""

        def decide_item(item: object) -> ItemResult:
            data = serializers.BatchDecisionSerializer.parse_data(item)
            proposal_id = data.pop("proposal")
            proposal = decisions.decide_proposal(by=request.user, proposal_id=proposal_id, in_batch=True, **data)
            return 200, self.serialize_proposal(proposal)

        items = serializers.DecisionBatchSerializer.parse_data(request.data)["decisions"]
        return self.process_batch(items, decide_item)


@extend_schema(parameters=[serializers.RunQuerySerializer], request=serializers.CommentSerializer)
class RunViewSet(BaseViewSet):
    lookup_field = "run"
    lookup_value_converter = "name"

    @document_api("cancel_run", serializers.ProposalsSerializer)
    @action(detail=True, methods=["post"])
    def cancel(self, request: CallerRequest, run: str) -> Response:
        """Cancel the run's open proposals."""
        agent_name = serializers.RunQuerySerializer.parse_query(request).get("agent")
        data = serializers.CommentSerializer.parse_data(request.data)
        cancelled = cancellation.cancel_run(by=request.user, run=run, agent_name=agent_name, **data)
        return Response({"results": [self.serialize_proposal(proposal) for proposal in cancelled]})

    @document_api("roll_back_run", serializers.RunRollbackSerializer)
    @action(detail=True, methods=["post"], url_path="rollback")
    def roll_back(self, request: CallerRequest, run: str) -> Response:
        """Cancel the run's unclaimed steps, and open the last step's compensation. Each success opens the next."""
        agent_name = serializers.RunQuerySerializer.parse_query(request).get("agent")
        data = serializers.CommentSerializer.parse_data(request.data)
        compensation, plan = rollback.roll_back_run(by=request.user, run=run, agent_name=agent_name, **data)
        body = {
            "results": [self.serialize_proposal(compensation)] if compensation else [],
            "will_undo": [step.id for step in plan.reversible],
            "cannot_undo": [{"proposal": row.id, "summary": row.summary, "why": why} for row, why in plan.irreversible],
            "cancelled": [step.id for step in plan.cancellable],
            "cancelled_count": plan.cancel_count,
        }
        return Response(body)


class ActionViewSet(BaseViewSet):
    permission_classes = [IsAgent]
    lookup_field = "name"
    lookup_value_converter = "name"

    @document_api("declare_action", serializers.DeclaredSerializer, request=serializers.DeclarationSerializer)
    def update(self, request: AgentRequest, name: str) -> Response:
        """Declare an action. Once it is classified, a change waits for a policy admin."""
        data = serializers.DeclarationSerializer.parse_data(request.data)
        serializers.ActionNameSerializer.parse_data({"name": name})
        declaration = declarations.declare_action(agent=request.user, action=name, **data)
        return Response({"name": name, "waiting": declaration.waiting is not None})


class AttachmentViewSet(BaseViewSet):
    @document_api(
        "upload_attachment",
        AttachmentSerializer,
        201,
        parameters=[serializers.UploadQuerySerializer],
        request={attachments.BINARY_MEDIA_TYPE: OpenApiTypes.BINARY},
    )
    def create(self, request: CallerRequest) -> Response:
        """Upload a file as the raw request body. A proposal then refers to its `id`."""
        query, caller = serializers.UploadQuerySerializer.parse_query(request), request.user
        if isinstance(caller, Agent):
            agent_name = caller.name
        elif "proposal" not in query:
            raise InvalidInputError("proposal: a user must give the id of the question to answer.", field="proposal")
        else:
            question = permissions.get_visible_proposal(caller, query["proposal"])
            if not (question.is_question and permissions.can_act_on_proposal(caller, question)):
                raise ForbiddenError(f"Proposal {question.id} is not a question that {caller} can answer with a file.")
            agent_name = question.agent_id
        content = read_limited_body(request.stream, settings.SAYSO_MAX_ATTACHMENT_BYTES)
        attachment = attachments.store_attachment(by=caller, agent_name=agent_name, name=query["name"], content=content)
        return Response(attachment.to_dict(), status=201)

    @document_api("get_attachment", OpenApiTypes.BINARY, (200, "*/*"))
    def retrieve(self, request: CallerRequest, id: UUID) -> HttpResponse:
        """Download an attachment of a proposal that is visible to the caller."""
        return attachments.build_attachment_response(request.user, id)


class ResumptionViewSet(BaseViewSet):
    permission_classes = [IsAgent]

    @document_api(
        "pull_resumptions",
        serializers.ResumptionsSerializer,
        parameters=[serializers.WaitQuerySerializer],
        request=serializers.PullSerializer,
    )
    @action(detail=False, methods=["post"])
    def pull(self, request: AgentRequest) -> Response:
        """Lease the outcomes of paused proposals. Each is offered again after `lease`, until it is acknowledged."""
        query = serializers.WaitQuerySerializer.parse_query(request)
        data = serializers.PullSerializer.parse_data(request.data)
        permissions.require_active_agent(request.user)
        lease = timedelta(seconds=float(data["lease"])) if "lease" in data else outbox.PULL_LEASE
        leased = outbox.pull_resumptions(agent=request.user, limit=data.get("limit", 100), lease=lease)
        if not leased:
            self.suspend_response(query.get("wait"), f"agent:{request.user.name}")
        return Response({"results": [{"id": row.id, "proposal": exactjson.Raw(row.payload_json)} for row in leased]})

    @document_api("acknowledge_resumption", serializers.AcknowledgedSerializer, request=None)
    @action(detail=True, methods=["post"], url_path="ack")
    def acknowledge(self, request: AgentRequest, id: UUID) -> Response:
        """Acknowledge that the agent has processed the resumption."""
        outbox.acknowledge_resumption(agent=request.user, resumption_id=str(id))
        return Response({"id": id})


@csrf_exempt
def not_found_view(request: HttpRequest) -> HttpResponse:
    detail = "No endpoint matches the path. Ids are UUIDs; paths have no trailing slash. See /api/v1/docs."
    problem = serialize_error(NotFoundError(detail))
    return HttpResponse(exactjson.encode(problem), status=404, content_type=PROBLEM_CONTENT_TYPE)
