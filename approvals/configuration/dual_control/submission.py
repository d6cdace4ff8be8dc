"""Intercept a write from the admin: apply it at once, or store it as a proposal of the built-in action."""

from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from django.db import transaction
from django.utils.translation import gettext as _

from agents.models import Agent, User
from approvals.configuration.diff import EntryChange, diff_sections
from approvals.configuration.dual_control.approvers import Approvers, find_approvers, is_dual_control_in_force
from approvals.configuration.dual_control.execution import Execution, execute_operation, run_operation
from approvals.configuration.dual_control.operations import OPERATIONS, Operation, encode_call
from approvals.configuration.guards import are_admin_writes_authorized
from approvals.configuration.simulation import replay_action
from approvals.formatting import format_single_line
from approvals.models import ConfigurationChange, Proposal, Queue, State, Step
from approvals.policy import versions
from approvals.policy.schema import Action
from approvals.services import revisions, routing
from approvals.services.persistence import build_revision_body, build_routing_facts, save_proposal
from audit.log import Actor
from common.built_ins import CHANGE_ACTION, CHANGE_AGENT, CHANGE_QUEUE
from common.db.locks import acquire_advisory_locks
from common.exceptions import ChangeSubmitted, ForbiddenError

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def register_operation(name: str, **options: Any) -> Callable[[FunctionT], FunctionT]:
    """Put the decorated function under dual control. `name` is stored, and `options` are fields of `Operation`.

    Called by an actor in the admin, the function either applies its change and returns, or raises ChangeSubmitted.
    """

    def decorate(function: FunctionT) -> FunctionT:
        if name in OPERATIONS:
            raise ValueError(f"The operation {name!r} is already registered.")
        operation = OPERATIONS[name] = Operation(name, function, **options)

        @wraps(function)
        def intercept_call(*, actor: Actor, **parameters: Any) -> Any:
            if actor.via != "admin" or are_admin_writes_authorized(actor):
                return function(actor=actor, **parameters)
            return _apply_or_submit(operation, parameters, actor)

        return cast(FunctionT, intercept_call)

    return decorate


def _apply_or_submit(operation: Operation, parameters: dict[str, Any], actor: Actor) -> Any:
    author, call = User.objects.get(username=actor.name), encode_call(parameters)
    # Durable, since ChangeSubmitted would roll back an enclosing transaction, and the proposal with it.
    with transaction.atomic(durable=True):
        versions.lock_policy()
        if not is_dual_control_in_force(author) or (operation.is_exempt and operation.is_exempt(**parameters)):
            return run_operation(operation, call, actor)
        execution = execute_operation(operation, call, actor)
        if not (operation.describe or execution.needs_second_person(author)):
            return execution.result
        transaction.set_rollback(True)
    proposal = _create_change_proposal(operation, call, execution, author)
    raise ChangeSubmitted(_("Submitted for approval. Nothing changes until a second person approves it."), proposal.id)


def _create_change_proposal(operation: Operation, call: dict[str, Any], execution: Execution, author: User) -> Proposal:
    approvers = find_approvers(author)
    if not approvers.users:
        message = _(
            "This needs a second person, and no other policy admin or decider can approve it. "
            "Whoever runs Sayso can add one with “sayso apply”."
        )
        raise ForbiddenError(message)
    proposal = _build_proposal(operation, call, execution, author, approvers)
    with transaction.atomic():
        acquire_advisory_locks(f"changes by {author.pk}")
        pending = Proposal.objects.filter(state=State.PENDING, queue=CHANGE_QUEUE, requester=author)
        if duplicate := pending.filter(change__digest=execution.digest).first():
            return duplicate
        proposal.agent = Agent._base_manager.get_or_create(name=CHANGE_AGENT)[0]
        Queue._base_manager.get_or_create(name=CHANGE_QUEUE)
        facts = {"key": proposal.key, "run": None, "requested_by": author.username, "operation": operation.name}
        save_proposal(
            proposal,
            "created",
            actor=author.as_actor("admin"),
            facts=build_routing_facts(proposal) | facts | {"approvers": [user.username for user in approvers.users]},
            body=build_revision_body(proposal) | {"reason": proposal.reason},
            revision=revisions.build_revision(proposal),
        )
        change = ConfigurationChange.objects.create(
            proposal=proposal,
            allows_deciders=approvers.are_deciders,
            operation=operation.name,
            call=call,
            **{name: getattr(execution, name) for name in ("before", "after", "base_version", "digest")},
        )
        change.approvers.set(approvers.users)
    return proposal


def _build_proposal(
    operation: Operation, call: dict[str, Any], execution: Execution, author: User, approvers: Approvers
) -> Proposal:
    version, changes = versions.get_current_version(), diff_sections(execution.before, execution.after)
    if operation.describe:
        parameters = operation.decode_call(call)
        summary = operation.describe(**parameters)
        if operation.get_differences:
            changes.append(EntryChange("~", summary, operation.get_differences(**parameters)))
    elif changes:
        summary = _("Change the set-up: %s") % ", ".join(change.subject for change in changes)
    else:
        summary = _("Change the set-up")
    reason_codes = ["change_for_deciders" if approvers.are_deciders else "change_for_admins"]
    reason_codes += [] if approvers.are_independent else ["change_same_origin"]
    proposal = Proposal(
        action=CHANGE_ACTION,
        requester=author,
        requested_by=author.username,
        reason=call["values"].get("comment", ""),
        summary=format_single_line(summary, 300),
        policy_version=version.number,
        outcome="review",
        reasons=tuple({"code": code} for code in reason_codes),
        steps=(Step(CHANGE_QUEUE, CHANGE_QUEUE, 1),),
        queue_id=CHANGE_QUEUE,
        home_queue=CHANGE_QUEUE,
    )
    proposal.key = str(proposal.id)
    arguments = {
        "operation": operation.name,
        "changes": list(map(_dump_entry_change, changes)),
        "effects": [] if operation.describe else execution.event_descriptions,
        "replays": _replay_changed_actions(execution),
        "adds_users": bool(execution.after.get("users", {}).keys() - execution.before.get("users", {}).keys()),
    }
    revisions.set_arguments(proposal, arguments)
    proposal.await_review()
    routing.set_deadline(
        proposal, version.policy.get_action(CHANGE_ACTION).timeout, version.policy.calendar, remind=True
    )
    return proposal


def _dump_entry_change(change: EntryChange) -> dict[str, object]:
    differences = [{"field": item.key, "before": item.before, "after": item.after} for item in change.differences]
    return {"sign": change.sign, "subject": change.subject, "differences": differences}


def _replay_changed_actions(execution: Execution) -> list[dict[str, Any]]:
    """Return only counts, since an approver may have no permission to view the replayed proposals."""
    old, new = execution.before.get("actions", {}), execution.after.get("actions", {})
    actions = [Action.model_validate(new.get(name, {"name": name})) for name in old | new]
    return [{"action": action.name, **replay_action(action).summarize_counts()} for action in actions]
