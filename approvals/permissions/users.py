"""The permissions of one user: what they may view, and with whose authority they decide."""

import uuid
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property

from django.contrib.auth.models import Group
from django.db import models
from django.db.models import Exists, OuterRef, Q, QuerySet, Value
from django.utils import timezone
from django.utils.translation import gettext as _

from agents.models import User
from approvals.models import OUTSIDE_HOME_QUEUE_FILTER, Decision, Delegation, Proposal
from approvals.models.changes import ConfigurationChange
from approvals.models.grants import HandOver, ProposalGrant
from approvals.permissions.colleagues import DEFAULT_DELEGATION_QUEUES_QUERY, describe_delegate_refusal
from approvals.permissions.grants import (
    DECIDE_PERMISSION,
    DELEGATE_PERMISSION,
    STEP_GRANT_QUERY,
    USER_PARAM,
    select_approvers,
    select_queue_grants,
    select_step_grants,
)
from approvals.permissions.separation import get_barred_reason, get_voter_ids
from approvals.policy import versions
from approvals.policy.schema import Action
from common.built_ins import CHANGE_QUEUE
from common.db.statements import Param, PreparedQuery
from common.exceptions import ForbiddenError

PREFILTER_MAX_PROPOSALS = 5000


def _select_permission_rows() -> QuerySet:
    """Select a user's grants as (queue, codename), groups as (name, ""), and ("", "") if they may have a delegator.

    The last two save a decision the queries for the actor's role and for their delegators.
    """
    grants = select_queue_grants(None, "content_object_id", "permission__codename", user__id=USER_PARAM)
    groups = Group.objects.filter(user__id=USER_PARAM).values_list("name", Value(""))
    delegations = Delegation.objects.filter(deputy_id=USER_PARAM, ends_at__gt=Param("now", models.DateTimeField))
    hand_overs = HandOver.objects.filter(grant__user_id=USER_PARAM)
    delegate = User.objects.filter(Exists(delegations) | Exists(hand_overs), id=USER_PARAM)
    return grants.union(groups, delegate.values_list(Value(""), Value("")), all=True)


_PERMISSION_ROWS_QUERY = PreparedQuery(_select_permission_rows)
_HAND_OVERS_QUERY = PreparedQuery(
    lambda: HandOver.objects.filter(grant__user_id=USER_PARAM).values_list(
        "grant__content_object_id", "queue_name", "grant__content_object__queue_id", "grant__content_object__inbox_rank"
    )
)
_ASSIGNED_PROPOSALS_QUERY = PreparedQuery(
    lambda: Proposal.objects.filter(
        Exists(select_step_grants(USER_PARAM).filter(content_object=OuterRef("id"))), assignee=Param("username")
    ).values_list("id", "queue_id")
)


@dataclass(frozen=True)
class DecisionAuthority:
    """`user` acts in `queue` with the permissions of `principal`, who is either `user` or a delegator."""

    user: User
    principal: User
    queue: str
    assignee: str = ""  # The username of `principal`, if the authority is a step's grant and not the queue's.
    delegated_by: str = ""  # If `user` acts in their own right: the usernames of their delegators for the same step.

    @property
    def user_ids(self) -> set[int]:
        return {self.user.pk, self.principal.pk}

    @property
    def on_behalf_of(self) -> User | None:
        return None if self.principal.pk == self.user.pk else self.principal


class UserPermissions:
    """The permissions of one user, loaded once for one request or transaction."""

    def __init__(self, user: User) -> None:
        self.user = user
        rows = _PERMISSION_ROWS_QUERY.fetch_rows(user=user.pk, now=timezone.now()) if user.is_active else []
        self.own_deciding_queues = {queue for queue, codename in rows if codename == DECIDE_PERMISSION}
        self.delegate_grants = {queue for queue, codename in rows if codename == DELEGATE_PERMISSION}
        self.granted_queues = {queue for queue, codename in rows if codename and codename != DELEGATE_PERMISSION}
        user.group_names = sorted(name for name, codename in rows if name and not codename)
        self._may_have_delegators = any(not name for name, _codename in rows)

    @cached_property
    def delegate_queues(self) -> set[str]:
        """Return the queues in which a hand-over or a delegation can give this user authority."""
        default_rows = DEFAULT_DELEGATION_QUEUES_QUERY.fetch_rows() if self.own_deciding_queues else []
        return self.own_deciding_queues | self.delegate_grants | {name for (name,) in default_rows}

    @cached_property
    def step_delegate_queues(self) -> set[str]:
        """Return the queues in which this user may stand in for an assignee. By default, any approver may too."""
        if self.own_deciding_queues or not select_approvers().filter(id=self.user.pk).exists():
            return self.delegate_queues
        return self.delegate_queues | {name for (name,) in DEFAULT_DELEGATION_QUEUES_QUERY.fetch_rows()}

    @cached_property
    def own_step_queues(self) -> set[str]:
        """Return the queues in which the current policy can assign a step to this user."""
        queues = versions.get_current_version().policy.approver_queues
        return queues if queues and select_approvers().filter(id=self.user.pk).exists() else set()

    @cached_property
    def _assigned_queues_by_id(self) -> dict[uuid.UUID, str]:
        """Map the id of each proposal whose current step is assigned to this user to its queue."""
        return dict(_ASSIGNED_PROPOSALS_QUERY.fetch_rows(user=self.user.pk, username=self.user.username))

    def _get_covered_step_ids(self, delegator: "UserPermissions") -> list[uuid.UUID]:
        assigned = delegator._assigned_queues_by_id
        return [proposal_id for proposal_id, queue in assigned.items() if queue in self.step_delegate_queues]

    def get_assigned_ids(self) -> list[uuid.UUID]:
        """Return the ids of the proposals whose current step is assigned to this user, or to one whom they cover."""
        return [*self._assigned_queues_by_id, *self._get_all_covered_step_ids()]

    def _get_all_covered_step_ids(self) -> list[uuid.UUID]:
        return [pk for delegator in self.delegator_permissions for pk in self._get_covered_step_ids(delegator)]

    def get_granted_ids(self, limit: int) -> list[uuid.UUID]:
        """Return the ids of the latest `limit` proposals on which this user holds a step's grant."""
        return list(select_step_grants(self.user).order_by("-id").values_list("content_object_id", flat=True)[:limit])

    @cached_property
    def delegator_permissions(self) -> list["UserPermissions"]:
        """Return the permissions of each current delegator of this user. Delegation is not transitive."""
        if not self.user.is_active:
            return []
        now = timezone.now()
        delegations = Delegation.objects.filter(deputy=self.user, starts_at__lte=now, ends_at__gt=now)
        return [UserPermissions(delegation.absent) for delegation in delegations.select_related("absent")]

    @property
    def deciding_queues(self) -> set[str]:
        delegated = (delegator.own_deciding_queues & self.delegate_queues for delegator in self.delegator_permissions)
        return self.own_deciding_queues.union(*delegated)

    @property
    def viewing_queues(self) -> set[str]:
        return self.granted_queues | self.deciding_queues

    def can_view(self, proposal: Proposal) -> bool:
        return proposal.queue_id in self.granted_queues or self.get_visible_proposals().filter(id=proposal.id).exists()

    def get_visible_proposals(self) -> QuerySet[Proposal]:
        if self.user.is_auditor:
            return Proposal.objects.all()
        queues = self.viewing_queues
        has_decided = Q(Exists(Decision.objects.filter(proposal=OuterRef("id"), by=self.user)))
        handed_over_ids = [proposal_id for proposal_id, _is_waiting in self._hand_over_statuses]
        in_queues = Q(queue__in=queues) | Q(home_queue__in=queues)
        has_grant = Q(Exists(select_step_grants(self.user).filter(content_object=OuterRef("id"))))
        is_delegated = Q(id__in=[*handed_over_ids, *self._get_all_covered_step_ids()])
        is_own_change = Q(queue=CHANGE_QUEUE) & (Q(requester=self.user) | build_change_approver_filter(self))
        # A giver can withdraw a hand-over after the vote in their name has moved the proposal to another queue.
        is_giver = Exists(HandOver.objects.filter(giver=self.user, grant__content_object=OuterRef("id")))
        has_decided |= Q(is_giver, Exists(Decision.objects.filter(proposal=OuterRef("id"), on_behalf_of=self.user)))
        return Proposal.objects.filter(in_queues | is_delegated | has_decided | has_grant | is_own_change)

    def build_visibility_prefilter(self) -> Q:
        """Return a superset filter of the visible proposals, which spares a user who sees few of them a full scan."""
        queued = Proposal.objects.filter(queue__in=[*self.viewing_queues, CHANGE_QUEUE])
        if self.user.is_auditor or queued[PREFILTER_MAX_PROPOSALS:].exists():
            return Q()
        rerouted = Proposal.objects.filter(OUTSIDE_HOME_QUEUE_FILTER, home_queue__in=self.viewing_queues)
        decided_ids = Decision.objects.filter(by=self.user).values("proposal_id")
        granted_ids = ProposalGrant.objects.filter(user=self.user).values("content_object_id")
        covered_ids = Proposal.objects.filter(id__in=self._get_all_covered_step_ids()).values("id")
        given_ids = HandOver.objects.filter(giver=self.user).values("grant__content_object_id")
        other_ids = (rerouted.values("id"), decided_ids, granted_ids, covered_ids, given_ids)
        return Q(id__in=queued.values("id").union(*other_ids, all=True))

    def get_handed_over_ids(self) -> list[uuid.UUID]:
        """Return the ids of the proposals handed over to this user that still wait in the queue of the hand-over."""
        return [proposal_id for proposal_id, is_waiting in self._hand_over_statuses if is_waiting]

    @cached_property
    def _hand_over_statuses(self) -> list[tuple[uuid.UUID, bool]]:
        rows = _HAND_OVERS_QUERY.fetch_rows(user=self.user.pk) if self.user.is_active else []
        return [
            (proposal_id, rank is not None and hand_over_queue == current_queue)
            for proposal_id, hand_over_queue, current_queue, rank in rows
            if hand_over_queue in self.delegate_queues
        ]

    def get_delegations(self) -> Iterator[tuple[User, Q]]:
        """Yield each delegator of this user, with the filter for the proposals that the delegation covers."""
        for delegator in self.delegator_permissions:
            in_queues = Q(queue__in=delegator.own_deciding_queues & self.delegate_queues, assignee=None)
            yield delegator.user, in_queues | Q(id__in=self._get_covered_step_ids(delegator))
        if proposal_ids := self.get_handed_over_ids():
            hand_overs = self._get_hand_overs().filter(grant__content_object__in=proposal_ids)
            for giver in User.objects.filter(id__in=hand_overs.values("giver")):
                delegated_ids = hand_overs.filter(giver=giver).values("grant__content_object_id")
                yield giver, Q(id__in=delegated_ids) & UserPermissions(giver).build_own_authority_filter()

    def build_own_authority_filter(self) -> Q:
        """Return the filter for the proposals whose current step this user decides in their own right."""
        return Q(queue__in=self.own_deciding_queues, assignee=None) | Q(id__in=list(self._assigned_queues_by_id))

    def has_own_authority(self, proposal: Proposal, queue: str, assignee: str) -> bool:
        if not assignee:
            return queue in self.own_deciding_queues
        return assignee == self.user.username and bool(STEP_GRANT_QUERY.fetch_rows(user=self.user.pk, id=proposal.id))

    def is_delegate(self, queue: str, assignee: str) -> bool:
        return queue in (self.step_delegate_queues if assignee else self.delegate_queues)

    def _get_hand_overs(self) -> QuerySet[HandOver]:
        return HandOver.objects.filter(grant__user=self.user, grant__user__is_active=True)

    def require_decision_authority(
        self, proposal: Proposal, action: Action, queue: str | None = None, assignee: str = ""
    ) -> DecisionAuthority:
        """Return this user's own authority, or else a delegator's, preferably unused. Raise ForbiddenError.

        It is for the step of `assignee` if that is set, or else for `queue`. Both default to the current step's.
        """
        if proposal.is_configuration_change:
            if not is_change_approver(self, proposal):
                raise ForbiddenError(_("A second person must decide this change."), code="barred")
            return DecisionAuthority(self.user, self.user, CHANGE_QUEUE)
        if not queue:
            queue, assignee = proposal.queue_id, proposal.assignee or ""
        if barred_reason := get_barred_reason(self.user, proposal, action):
            raise ForbiddenError(barred_reason, code="barred")
        voter_ids, authority = get_voter_ids(proposal), None
        delegators = self._iter_delegators(proposal, queue, assignee)
        if self.has_own_authority(proposal, queue, assignee):
            usernames = {
                delegator.username
                for delegator in delegators
                if delegator.pk not in voter_ids and not get_barred_reason(delegator, proposal, action)
            }
            return DecisionAuthority(self.user, self.user, queue, assignee, ", ".join(sorted(usernames)))
        error = ForbiddenError(_("You have no right to decide in the queue “%s”.") % queue)
        if assignee:
            error = ForbiddenError(_("This step is for %s to decide.") % assignee)
        for principal in delegators:
            if not self.is_delegate(queue, assignee):
                raise ForbiddenError(describe_delegate_refusal(self.user, queue))
            if get_barred_reason(principal, proposal, action):
                error = ForbiddenError(_("You stand in for %s, who may not decide this.") % principal, code="barred")
                continue
            authority = DecisionAuthority(self.user, principal, queue, assignee)
            if principal.pk not in voter_ids:
                break
        if not authority:
            raise error
        return authority

    def _iter_delegators(self, proposal: Proposal, queue: str, assignee: str) -> Iterator[User]:
        """Yield each user who has authority for the step, and has delegated or handed it over to this user."""
        if not self._may_have_delegators:
            return
        for delegator in self.delegator_permissions:
            if delegator.has_own_authority(proposal, queue, assignee):
                yield delegator.user
        hand_overs = self._get_hand_overs().filter(grant__content_object=proposal, queue_name=queue)
        for hand_over in hand_overs.select_related("giver"):
            if assignee and queue not in self.delegate_queues:  # A hand-over goes only to the queue's delegates.
                continue
            if UserPermissions(hand_over.giver).has_own_authority(proposal, queue, assignee):
                yield hand_over.giver

    def require_authority_in_any_queue(self, proposal: Proposal, action: Action) -> DecisionAuthority:
        """Return this user's authority in any queue of `proposal`, which suffices to revoke, reopen, settle or undo."""
        policy_steps = [step for step in proposal.steps if not step.added_by]
        scopes = [(proposal.home_queue, ""), *((step.queue, step.assignee) for step in policy_steps)]
        for queue, assignee in dict.fromkeys(scopes):
            with suppress(ForbiddenError):
                return self.require_decision_authority(proposal, action, queue, assignee)
        return self.require_decision_authority(proposal, action)


def is_change_approver(permissions: UserPermissions, proposal: Proposal) -> bool:
    return Proposal.objects.filter(build_change_approver_filter(permissions), id=proposal.id).exists()


def build_change_approver_filter(permissions: UserPermissions) -> Q:
    """Return the filter for the changes that named the user as an approver, in a role that the user still has."""
    user = permissions.user
    if not (user.is_active and (user.is_policy_admin or permissions.own_deciding_queues)):
        return Q(pk__in=[])
    role_filter = Q() if user.is_policy_admin else Q(allows_deciders=True)
    changes = ConfigurationChange.objects.filter(role_filter, approvers=user, proposal=OuterRef("id"))
    return Q(Exists(changes), queue=CHANGE_QUEUE)
