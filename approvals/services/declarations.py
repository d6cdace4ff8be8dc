"""Store agents' action declarations. They label proposals and validate edits, and never loosen the policy."""

from typing import Any

from django.db import transaction
from django.db.models import Q, QuerySet
from django.utils import timezone

from agents.models import Agent
from approvals import permissions
from approvals.models import Declaration, Proposal
from approvals.policy import versions
from approvals.policy.json_schemas import check_schema
from approvals.services.change_proposals import require_unreserved_action
from audit.log import Actor, record_event
from common.db.locks import acquire_advisory_locks
from common.db.statements import Param, PreparedQuery
from common.exceptions import InvalidInputError, NotFoundError
from sayso import exactjson

_DECLARATION_QUERY = PreparedQuery(lambda: Declaration.objects.filter(agent_id=Param("agent"), action=Param("action")))


def declare_action(
    *,
    agent: Agent,
    action: str,
    description: str = "",
    schema: dict[str, Any] | None = None,
    hints: dict[str, Any] | None = None,
) -> Declaration:
    permissions.require_active_agent(agent)
    require_unreserved_action(action)
    require_valid_schema(schema, "schema")
    content = exactjson.loads(exactjson.dumps({"description": description, "schema": schema, "hints": hints or {}}))
    existing = _DECLARATION_QUERY.fetch_first(agent=agent.name, action=action)
    if existing and content in (existing.in_force, existing.waiting, existing.dismissed):
        return existing
    with transaction.atomic():
        acquire_advisory_locks(f"declaration:{agent.name}:{action}")
        declaration = _DECLARATION_QUERY.fetch_first(agent=agent.name, action=action)
        if declaration and versions.get_current_version().policy.get_action(action).risk:
            declaration.waiting = content
        else:
            declaration = declaration or Declaration(agent=agent, action=action)
            declaration.in_force, declaration.waiting, declaration.reviewed = content, None, False
        declaration.declared_at = timezone.now()
        declaration.save()
        _record_declaration_event("action.declared", declaration, agent.as_actor(), content)
    return declaration


def require_valid_schema(schema: dict[str, Any] | None, field: str) -> None:
    try:
        check_schema(schema or {})
    except ValueError as error:
        raise InvalidInputError(f"{field}: {error}", field=field) from None


def declare_action_inline(*, agent: Agent, action: str, declaration: dict[str, Any]) -> None:
    """Store a `declaration` that came with a proposal. An invalid schema is dropped, so the proposal is not refused."""
    try:
        declare_action(agent=agent, action=action, **declaration)
    except InvalidInputError:
        without_schema = {name: value for name, value in declaration.items() if name != "schema"}
        declare_action(agent=agent, action=action, **without_schema)


@transaction.atomic
def review_declaration(*, actor: Actor, declaration_id: int, accept: bool) -> Declaration:
    declaration = Declaration.objects.select_for_update().filter(pk=declaration_id).first()
    if not declaration:
        raise NotFoundError(f"Declaration {declaration_id} does not exist.")
    content = declaration.waiting or declaration.in_force
    if accept:
        declaration.in_force = content
    else:
        declaration.dismissed = content
        if not declaration.waiting:
            declaration.in_force = {"description": "", "schema": None, "hints": {}}
    declaration.waiting, declaration.reviewed = None, True
    declaration.save()
    event_name = "declaration.accepted" if accept else "declaration.dismissed"
    _record_declaration_event(event_name, declaration, actor, content)
    return declaration


def get_pending_declarations() -> QuerySet[Declaration]:
    return Declaration.objects.filter(Q(reviewed=False) | Q(waiting__isnull=False)).order_by("action", "agent_id")


def get_active_declaration(agent_name: str, action: str) -> dict[str, Any]:
    declaration = _DECLARATION_QUERY.fetch_first(agent=agent_name, action=action)
    return declaration.in_force if declaration else {}


def get_arguments_schema(proposal: Proposal) -> dict[str, Any] | None:
    schema = versions.get_current_version().policy.get_action(proposal.action).json_schema
    return schema or get_active_declaration(proposal.agent_id, proposal.action).get("schema")


def _record_declaration_event(name: str, declaration: Declaration, actor: Actor, body: dict[str, Any]) -> None:
    action = declaration.action
    facts = {"waits": declaration.waiting is not None}
    record_event(name, actor=actor, subject=action, agent=declaration.agent_id, action=action, facts=facts, body=body)
