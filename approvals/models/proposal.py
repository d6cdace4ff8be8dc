"""The proposal model. Its transitions define the valid state changes; the services authorize and lock."""

import secrets
import time
import uuid
from collections.abc import Callable, Collection, Iterable, Mapping
from decimal import Decimal
from functools import cache
from operator import attrgetter
from typing import TYPE_CHECKING, Any, Self

from django.apps import apps
from django.conf import settings
from django.db import models
from django.db.models import DEFERRED, Q
from django.utils import timezone
from django.utils.functional import cached_property
from django_fsm import RETURN_VALUE, FSMField, transition

from agents.models import Agent, User
from approvals.models.configuration import Queue
from approvals.models.flags import DUPLICATE_FLAGS, Flag
from approvals.models.states import (
    NOT_EXECUTED_STATES,
    NOT_LIVE_STATES,
    REOPENED_STATES,
    State,
)
from approvals.models.values import ExchangeRate, ExecutionAttempt, Step
from common.built_ins import CHANGE_AGENT
from common.db.fields import ExactDecimalField, ExactJSONField, parse_magnitude
from common.db.statements import Param, PreparedQuery, insert_row, update_row
from sayso import exactjson

if TYPE_CHECKING:
    from approvals.models.counterparties import PaymentLine
    from approvals.models.history import Decision
    from approvals.models.totals import TotalEntry

NEW_STATE = "new"  # Only in memory, until the policy has been evaluated.
PRIORITIES = ("urgent", "high", "normal", "low")


OUTSIDE_HOME_QUEUE_FILTER = ~Q(queue=models.F("home_queue"))


def generate_uuid7() -> uuid.UUID:
    """Return a version 7 UUID. These sort by time, so lists paginate by id and inserts append to each index."""
    milliseconds, nanoseconds = divmod(time.time_ns(), 1_000_000)
    fraction = nanoseconds * 4096 // 1_000_000
    return uuid.UUID(int=milliseconds << 80 | 7 << 76 | fraction << 64 | 2 << 62 | secrets.randbits(62))


def build_partial_index(name: str, *fields: str, not_null_field: str = "") -> models.Index:
    # Both databases can prove IS NOT NULL from a bound parameter, which they cannot for other conditions.
    return models.Index(fields=fields, name=name, condition=Q(**{f"{not_null_field or fields[0]}__isnull": False}))


def get_source_states(transition_method: Callable[..., object]) -> tuple[str, ...]:
    """Return the stored states from which `transition_method`, such as `Proposal.cancel`, is allowed."""
    return tuple(state for state in vars(transition_method)["_django_fsm"].transitions if state != NEW_STATE)


class ProposalQuerySet(models.QuerySet["Proposal"]):
    def filter_cancellable(self) -> Self:
        return self.filter(state__in=get_source_states(Proposal.cancel))

    def list_ids(self) -> list[uuid.UUID]:
        return list(self.values_list("id", flat=True))


class Proposal(models.Model):
    id = models.UUIDField(primary_key=True, default=generate_uuid7)
    agent = models.ForeignKey(Agent, models.PROTECT, db_index=False)
    key = models.TextField()
    run = models.TextField(null=True)
    action = models.TextField()  # Empty for a question.
    state = FSMField(default=NEW_STATE, choices=State.choices, protected=True)
    created_at = models.DateTimeField(default=timezone.now)
    changed_at = models.DateTimeField(default=timezone.now)

    # Supplied by the agent.
    question = models.TextField(default="")
    answer_schema = ExactJSONField(null=True)
    reason = models.TextField(default="")
    description = models.TextField(default="")
    confidence = ExactDecimalField(null=True)
    labels = ExactJSONField(null=True)
    priority = models.CharField(max_length=6, default="normal")
    requested_by = models.TextField(default="")
    requester = models.ForeignKey(User, models.PROTECT, null=True, db_index=False, related_name="+")
    requester_key = models.TextField(default="")  # The canonical match key of `requested_by`, for totals.
    asked_review = models.BooleanField(default=False)
    allowed_decisions = ExactJSONField(value_type=tuple[str, ...], null=True)
    accepts_changes = models.BooleanField(default=False)
    checkpoint_json = models.TextField(null=True)
    resume = models.BooleanField(default=False)

    # The current revision, and the values that the policy extracts from it.
    revision = models.PositiveIntegerField(default=1)
    arguments_json = models.TextField(default="{}")
    attachments = ExactJSONField(value_type=tuple[dict[str, Any], ...], default=tuple)
    digest = models.TextField(default="")
    edited = models.BooleanField(default=False)
    summary = models.TextField(default="")
    amount = ExactDecimalField(null=True)
    proposed_amount = ExactDecimalField(null=True)
    magnitude = models.BigIntegerField(null=True)
    currency = models.TextField(default="")
    exchange_rate = ExactJSONField(value_type=ExchangeRate, null=True)
    counterparty = models.TextField(default="")
    name_keys = models.TextField(default="")  # Match keys of the requester and the counterparty, for the inbox.

    # Keyed digests, which outlive erasure.
    first_key = models.TextField(default="")  # Of the first arguments: detects a reused `key`.
    match_key = models.TextField(null=True)  # Of the reference, or else the arguments. Only on money actions.
    counterparty_key = models.TextField(null=True)  # Of the name without case or punctuation.

    # The result of policy evaluation.
    policy_version = models.PositiveIntegerField(default=0)
    outcome = models.CharField(max_length=6, default="")
    rules = ExactJSONField(value_type=tuple[str, ...], default=tuple)
    reasons = ExactJSONField(value_type=tuple[dict[str, Any], ...], default=tuple)
    flags = ExactJSONField(value_type=tuple[Flag, ...], default=tuple)
    steps = ExactJSONField(value_type=tuple[Step, ...], default=tuple)  # Once non-empty, a review is always required.
    has_unconfirmed_account = models.BooleanField(default=False)  # Deciding or paying it can make an account known.
    policy_steps = ExactJSONField(value_type=tuple[dict[str, Any], ...], null=True)  # Only if one names an approver.
    assignee = models.TextField(null=True)  # That of the current step, while the proposal awaits a user.
    counted_at = models.DateTimeField(default=timezone.now)  # Its position in the order of totals and flags.
    queue = models.ForeignKey(Queue, models.PROTECT, db_index=False, related_name="proposals")
    home_queue = models.TextField()  # The action's queue, or the one that a question named.
    stuck = models.CharField(max_length=6, default="")  # "limit" or "people": it should escalate, and cannot.

    due_at = models.DateTimeField(null=True)
    wake_at = models.DateTimeField(null=True)  # When a job next processes it: the reminder, then `due_at`.
    inbox_rank = models.BigIntegerField(null=True)  # Set while it awaits a user: by priority, then deadline.

    # Decisions and execution.
    comment = models.TextField(default="")
    decision_count = models.PositiveIntegerField(default=0)
    awaits_agent = models.BooleanField(default=False)  # Its latest change request is open. Only while it is pending.
    attempts = ExactJSONField(value_type=tuple[ExecutionAttempt, ...], default=tuple)
    reserved_by = models.ForeignKey(User, models.PROTECT, null=True, db_index=False, related_name="+")
    result_json = models.TextField(null=True)
    reported_done = models.BooleanField(default=False)  # At least one receipt reported success.
    restored = models.BooleanField(default=False)  # It may have run after the restored backup was taken.
    alarm = models.BooleanField(default=False)  # A receipt contradicts the record, and no user has reviewed that.
    compensates = models.ForeignKey("self", models.PROTECT, null=True, db_index=False, related_name="compensations")
    undoes_run = models.BooleanField(default=False)  # Once this is rolled back, so is the step before it.
    erased_at = models.DateTimeField(null=True)

    objects = ProposalQuerySet.as_manager()

    _stored_values: Mapping[str, object] = {}  # By attname, as last loaded or saved. Replaced, never mutated.
    newly_voided_votes: tuple["Decision", ...] = ()  # Votes voided since the last save.
    unsaved_lines: list["PaymentLine"] | None = None  # Set by an evaluation; they replace the stored ones.
    unsaved_entries: list["TotalEntry"] | None = None  # Saved with `unsaved_lines`.
    current_policy: Any = None  # Set by a caller that has loaded the policy in force, to save the serializer a query.

    class Meta:
        default_permissions = ()
        permissions = [
            ("decide_proposal", "Can decide a proposal that was handed over"),
            ("decide_step", "Can decide the step of a proposal that is assigned to them"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["agent", "key"], name="key_once_per_agent"),
            models.UniqueConstraint(
                fields=["compensates"],
                condition=Q(compensates__isnull=False) & ~Q(state__in=NOT_LIVE_STATES),
                name="one_live_compensation",
            ),
            models.CheckConstraint(condition=Q(state__in=State.values), name="known_state"),
            models.CheckConstraint(
                condition=~Q(action="") | ~Q(state__in=[State.APPROVED, State.HELD, State.EXECUTING]),
                name="a_question_authorises_nothing",
            ),
            models.CheckConstraint(
                condition=Q(due_at__isnull=False) | ~Q(state__in=[State.PENDING, State.APPROVED, State.EXECUTING]),
                name="nothing_waits_for_ever",
            ),
        ]
        indexes = [
            models.Index(fields=["agent", "id"], name="proposal_agent"),
            models.Index(fields=["state", "id"], name="proposal_state"),
            models.Index(fields=["queue", "id"], name="proposal_queue"),
            models.Index(fields=["home_queue"], name="proposal_away", condition=OUTSIDE_HOME_QUEUE_FILTER),
            models.Index(fields=["action", "counted_at"], name="proposal_action"),
            build_partial_index("proposal_run", "run"),
            build_partial_index("proposal_inbox", "queue", "inbox_rank", "id", not_null_field="inbox_rank"),
            build_partial_index("proposal_assignee", "assignee"),
            build_partial_index("proposal_wake", "wake_at"),
            build_partial_index("proposal_match", "match_key", "counted_at"),
            build_partial_index("proposal_erased", "first_key", "counted_at", not_null_field="erased_at"),
            build_partial_index("proposal_counterparty", "counterparty_key", "counted_at"),
            build_partial_index("proposal_compensates", "compensates"),
            build_partial_index("proposal_run_compensation", "run", "agent", not_null_field="compensates"),
        ]

    def __str__(self) -> str:
        return self.summary

    def save(self, *args: Any, **kwargs: Any) -> None:
        super().save(*args, **kwargs)
        self._stored_values = {}

    @classmethod
    def from_db(cls, db: str | None, field_names: Collection[str], values: Collection[object], **kwargs: Any) -> Self:
        proposal = super().from_db(db, field_names, values, **kwargs)
        proposal._stored_values = dict(zip(field_names, values, strict=True))
        return proposal

    def save_changed_fields(self) -> None:
        """Insert the row, or update its changed fields. JSON values are immutable, so identity detects a change."""
        fields, stored_values = _get_fields_by_attname(), self._stored_values
        changes = {
            attname: value
            for attname, value in vars(self).items()
            if value is not stored_values.get(attname, DEFERRED) and attname in fields
        }
        if self._state.adding:
            insert_row(self)
        else:
            update_row(self, [fields[attname] for attname in sorted(changes)])  # Sorted, so that the SQL is reused.
        self._stored_values = {**stored_values, **changes}

    def get_stored_value(self, attname: str) -> Any:
        """Return the value of `attname` when the row was last loaded or saved, or None for an unsaved proposal."""
        if self._state.adding or attname in self._stored_values:
            return self._stored_values.get(attname)
        return Proposal.objects.values_list(attname, flat=True).get(pk=self.pk)

    def refresh_from_db(
        self, using: str | None = None, fields: Iterable[str] | None = None, from_queryset: Any = None
    ) -> None:
        # django-fsm's own mixin would lift the protection of `state` for every thread.
        names = set(fields or [field.attname for field in self._meta.concrete_fields])
        if "state" in names:
            for cached_name in ("state", "arguments", "cached_decisions"):
                self.__dict__.pop(cached_name, None)
        super().refresh_from_db(using, names, from_queryset)
        attnames = [field.attname for field in self._meta.concrete_fields if names & {field.name, field.attname}]
        self._stored_values = {**self._stored_values, **{attname: vars(self)[attname] for attname in attnames}}

    def mark_if_under_restore_review(self, risk: str | None) -> None:
        """Set `restored` if the agent's calls are reviewed after a restore and the action's `risk` is not harmless."""
        if self.agent.restored_backup_at and risk != "harmless" and not self.is_question:
            self.restored = True

    def compute_inbox_rank(self) -> int:
        deadline = int(self.due_at.timestamp() * 1_000_000) if self.due_at else 0
        return PRIORITIES.index(self.priority) << 56 | deadline

    @cached_property
    def arguments(self) -> dict[str, Any]:
        return exactjson.loads(self.arguments_json)

    @property
    def result(self) -> Any:
        return None if self.result_json is None else exactjson.loads(self.result_json)

    @cached_property  # Django's: as a `to_attr` of Prefetch, the one in functools would be queried for each row.
    def cached_decisions(self) -> list["Decision"]:
        """Return the users' decisions, oldest first. The services append to this cached list."""
        return _DECISIONS_QUERY.fetch_objects(proposal=self.id) if self.decision_count else []

    @cached_property
    def owner_id(self) -> int | None:
        return self.agent.owner_id

    @property
    def votes(self) -> list["Decision"]:
        return [decision for decision in self.cached_decisions if decision.step and not decision.void]

    @property
    def added_steps(self) -> tuple[Step, ...]:
        """Return the steps that deciders added. They precede the policy's steps."""
        return tuple(step for step in self.steps if step.added_by)

    @property
    def current_added_step(self) -> Step | None:
        return next((step for step in self.added_steps if all(vote.step != step.name for vote in self.votes)), None)

    @property
    def change_requests(self) -> list["Decision"]:
        """Return the change requests, oldest first. A request's number is its index plus one."""
        return [decision for decision in self.cached_decisions if decision.type == "request_changes"]

    @property
    def is_question(self) -> bool:
        return not self.action

    @property
    def is_configuration_change(self) -> bool:
        return self.agent_id == CHANGE_AGENT

    @property
    def is_flagged(self) -> bool:
        return any(flag.is_warning for flag in self.flags)

    @property
    def is_flagged_as_duplicate(self) -> bool:
        return any(flag.name in DUPLICATE_FLAGS for flag in self.flags)

    @property
    def flag_names(self) -> list[str]:
        """Return each flag's name once, although several lines of a payment run may raise it."""
        return list(dict.fromkeys(flag.name for flag in self.flags))

    @property
    def gross_amount(self) -> Decimal | None:
        """Return the unsigned amount that limits compare, or None if it is unreadable."""
        return parse_magnitude(self.magnitude)

    @property
    def routed_amount(self) -> Decimal | None:
        """Return `gross_amount`, or the total of the split that this is a part of."""
        amount = self.gross_amount
        return amount and max([amount, *(flag.total for flag in self.flags if flag.total)])

    @property
    def is_live(self) -> bool:
        """Return whether it matches LIVE_FILTER."""
        return self.state not in NOT_LIVE_STATES or (self.reported_done and self.state != State.ROLLED_BACK)

    @property
    def is_unreviewed(self) -> bool:
        return not self.steps

    @property
    def is_awaiting_user(self) -> bool:
        """Return whether the proposal is undecided (which includes an undo window) or reserved by a user."""
        return self.state in UNDECIDED_STATES or (self.state == State.EXECUTING and self.is_reserved)

    @property
    def is_disputed(self) -> bool:
        """Return whether the state is one of NOT_EXECUTED_STATES although a receipt reported success."""
        return self.reported_done and self.state in NOT_EXECUTED_STATES

    @property
    def has_disputed_success(self) -> bool:
        """Whether it is recorded as succeeded although its receipts say that it failed.

        A compensation is excluded, because its original cannot leave the state `rolled_back`; so is a take-over,
        whose receipts belong to earlier attempts.
        """
        outcomes = [attempt.reported for attempt in self.attempts]
        is_contradicted = outcomes[-1:] == [State.FAILED] and State.SUCCEEDED not in outcomes
        return self.state == State.SUCCEEDED and is_contradicted and not (self.compensates_id or self.is_reserved)

    @property
    def has_failure_alarm(self) -> bool:
        return self.alarm and self.has_disputed_success

    @property
    def is_reserved(self) -> bool:
        return self.reserved_by_id is not None

    @property
    def is_claimed(self) -> bool:
        return self.state == State.EXECUTING and not self.is_reserved

    @property
    def url(self) -> str:
        return f"{settings.SAYSO_URL}/admin/proposals/{self.id}/"

    @transition(state, [NEW_STATE, State.PENDING, State.HELD, State.APPROVED], State.PENDING)
    def await_review(self) -> None: ...

    @transition(state, NEW_STATE, State.HELD)
    def hold(self) -> None: ...

    @transition(state, [NEW_STATE, State.PENDING, State.HELD], State.APPROVED)
    def approve(self) -> None: ...

    @transition(state, [NEW_STATE, State.PENDING, State.HELD, State.APPROVED], State.REJECTED)
    def reject(self) -> None: ...

    @transition(state, State.PENDING, State.PENDING)
    def revise(self) -> None:
        self.revision += 1
        self.match_key = self.counterparty_key = None

    @transition(state, State.PENDING, State.ANSWERED)
    def answer(self) -> None: ...

    @transition(state, State.PENDING, State.EXECUTING)
    def reserve(self, user: User) -> None:
        self.reserved_by = user

    @transition(state, State.EXECUTING, State.PENDING, conditions=[attrgetter("is_reserved")])
    def give_back(self) -> None:
        self.reserved_by = None

    @transition(state, [State.EXECUTING, State.UNKNOWN], State.TAKEN_OVER, conditions=[attrgetter("is_reserved")])
    def take_over(self) -> None: ...

    @transition(state, [State.PENDING, State.APPROVED], State.EXPIRED)
    def expire(self) -> None: ...

    @transition(state, [State.PENDING, State.HELD, State.APPROVED], State.CANCELLED)
    def cancel(self) -> None: ...

    @transition(state, State.APPROVED, State.EXECUTING)
    def claim(self, claimant: str) -> None:
        self.attempts = (*self.attempts, ExecutionAttempt(claimant, self.revision))

    @transition(state, State.EXECUTING, State.EXECUTING)
    def renew(self) -> None: ...

    @transition(state, [State.EXECUTING, State.UNKNOWN], State.SUCCEEDED)
    def succeed(self) -> None: ...

    @transition(state, [*REOPENED_STATES, *NOT_EXECUTED_STATES], State.SUCCEEDED, conditions=[attrgetter("attempts")])
    def succeed_late(self) -> None: ...

    @transition(state, [State.EXECUTING, State.UNKNOWN], State.FAILED)
    def fail(self) -> None: ...

    @transition(state, State.EXECUTING, State.UNKNOWN)
    def mark_unknown(self) -> None: ...

    @transition(state, State.UNKNOWN, RETURN_VALUE(State.SUCCEEDED, State.FAILED))
    def resolve(self, outcome: str) -> State:
        return State(outcome)

    @transition(state, [State.EXPIRED, State.FAILED], State.PENDING)
    def reopen(self) -> None:
        self.reserved_by, self.result_json = None, None

    @transition(state, State.SUCCEEDED, State.ROLLED_BACK)
    def roll_back(self) -> None: ...


UNDECIDED_STATES = get_source_states(Proposal.approve)


@cache
def _get_fields_by_attname() -> dict[str, models.Field]:
    return {field.attname: field for field in Proposal._meta.concrete_fields}


def _build_decisions_query() -> models.QuerySet["Decision"]:
    decisions = apps.get_model("approvals", "Decision").objects  # Its module imports this one.
    return decisions.filter(proposal_id=Param("proposal", models.UUIDField)).order_by("id")


_DECISIONS_QUERY = PreparedQuery(_build_decisions_query)
