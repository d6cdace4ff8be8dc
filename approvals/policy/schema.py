"""The policy as pydantic models: queues, actions and rules, in the structure of the configuration file."""

import re
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import cached_property
from typing import Annotated, Any, Literal, Self

from django.utils.translation import gettext as _
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    StrictBool,
    model_validator,
)

from approvals.policy.calendars import Calendar
from approvals.policy.durations import (
    DEFAULT_TIMEOUT,
    DEFAULT_VALIDITY,
    Duration,
    TimeoutDuration,
)
from approvals.policy.field_types import (
    AggregateScope,
    CrossFieldError,
    CurrencyAmounts,
    CurrencyCode,
    Exponent,
    InlineText,
    Items,
    MultilineText,
    Name,
    Period,
    PositiveCount,
    QueueName,
    coerce_integer,
    parse_currency_amounts,
    parse_expiry_date,
    parse_locations,
    parse_rates,
)
from approvals.policy.json_schemas import check_schema
from approvals.policy.periods import get_local_date
from approvals.policy.rates import NO_RATES, RateTable
from approvals.policy.values import EvaluationError, parse_number
from common.built_ins import CHANGE_ACTION, CHANGE_QUEUE

DEFAULT_QUEUE = "default"
APPROVER_STEP_PREFIX = "approver:"
ADDED_STEP_PREFIX = "approver:added:"  # Followed by a username. Votes belong to a name, so no queue may have it.
BOOLEAN_FIELDS = ("new_counterparty", "working_day")
PLAIN_FIELDS = ("amount", "total", "count", "confidence", "agent", "requested_by", "attachments", *BOOLEAN_FIELDS)
ORDERING_OPERATORS = ("<", "<=", ">", ">=")
TEXT_OPERATORS = ("starts with", "ends with", "contains")
LOCATION_OPERATORS = ("path under", "host in", "email domain in")

PolicyOutcome = Literal["allow", "notify", "hold", "review", "deny"]
Risk = Literal["harmless", "traceable", "irreversible", "costly"]
Operator = Literal[
    "==", "!=", "<", "<=", ">", ">=", "in", "not in", "starts with", "ends with", "contains",
    "path under", "host in", "email domain in", "is set",
]  # fmt: skip
DecisionType = Literal["approve", "edit", "reject", "take_over"]
Approver = Literal["manager", "cost_centre_owner"]


class SchemaModel(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)

    def to_dict(self) -> dict[str, Any]:
        """Return the model as in the configuration file, omitting default values."""
        return self.model_dump(by_alias=True, exclude_defaults=True)


class Condition(SchemaModel):
    field: Name
    op: Operator
    value: Any = None
    within: Period | None = None
    per: AggregateScope | None = None
    across: Items[Name] = ()

    @property
    def operands(self) -> list[Any]:
        return self.value if isinstance(self.value, list) else [self.value]

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        if self.field not in PLAIN_FIELDS and not re.fullmatch(r"arguments\..+", self.field):
            message = _("“%(field)s” is not a field. Use one of %(fields)s, or arguments.%(field)s.")
            raise ValueError(message % {"field": self.field, "fields": ", ".join(PLAIN_FIELDS)})
        if self.field in ("total", "count"):
            if not self.within:
                raise ValueError(_("A condition on %s needs “within”, such as 7d.") % self.field)
        elif self.within or self.per or self.across:
            raise ValueError(_("“within”, “per” and “across” go only with total and count."))
        try:
            object.__setattr__(self, "value", self._clean_value())
        except ValueError as error:
            raise CrossFieldError(str(error), "value") from None
        return self

    def _clean_value(self) -> object:
        operators: tuple[str, ...] = ()
        if self.field in ("amount", "total", "count", "confidence"):
            operators = ("==", "!=", *ORDERING_OPERATORS, "is set")
        elif self.field == "attachments":
            operators = ("==", "!=", *ORDERING_OPERATORS)
        elif self.field in BOOLEAN_FIELDS:
            operators = ("==", "!=")
        elif self.field in ("agent", "requested_by"):
            operators = ("==", "!=", "in", "not in", *TEXT_OPERATORS, "is set")
        if operators and self.op not in operators:
            raise ValueError(_("%(field)s takes only: %(ops)s.") % {"field": self.field, "ops": ", ".join(operators)})
        if self.op == "is set":
            if not isinstance(self.value, bool | None):
                raise ValueError(_("“is set” takes no value, or true or false."))
            return False if self.value is False else None
        if self.field in ("amount", "total"):
            return parse_currency_amounts(self.value)
        if self.field == "attachments":
            if type(count := coerce_integer(self.value)) is not int or count < 0:
                raise ValueError(_("attachments is a number of files: give a whole number, 0 or more."))
            return count
        if self.field in ("count", "confidence") or self.op in ORDERING_OPERATORS:
            try:
                number = parse_number(self.value)
            except EvaluationError:
                raise ValueError(_("“%s” needs a number.") % self.op) from None
            if self.field == "confidence" and not 0 <= number <= 1:
                raise ValueError(_("Confidence runs from 0 to 1: write 60 per cent as 0.6."))
            return number
        if self.field in BOOLEAN_FIELDS and not isinstance(self.value, bool):
            raise ValueError(_("“%s” is true or false.") % self.field)
        if self.op in LOCATION_OPERATORS:
            return parse_locations(self.op, self.value)
        if self.op in TEXT_OPERATORS and not (isinstance(self.value, str) and self.value):
            raise ValueError(_("“%s” needs text. Put it in quotes.") % self.op)
        is_list = isinstance(self.value, list | tuple)
        if (self.op in ("in", "not in")) != is_list:
            raise ValueError(_("“in” and “not in” take a list; the other operators take one value."))
        values = list(self.value) if is_list else [self.value]
        if not values or not all(isinstance(value, str | int | Decimal) for value in values):
            raise ValueError(_("“%s” needs text, a number, true or false.") % self.op)
        return values if is_list else self.value


class ReviewStep(SchemaModel):
    queue: QueueName = ""
    quorum: PositiveCount = 1
    approver: Approver | None = None

    @property
    def name(self) -> str:
        return f"{APPROVER_STEP_PREFIX}{self.approver}" if self.approver else self.queue

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        if bool(self.queue) == bool(self.approver):
            raise ValueError(_("A step needs either “queue” or “approver”."))
        if self.approver and self.quorum != 1:
            raise CrossFieldError(_("An approver is one person, so the step takes no quorum."), "quorum")
        return self


class Rule(SchemaModel):
    name: Name
    when: tuple[Condition, ...] = ()
    then: PolicyOutcome
    hold_for: TimeoutDuration | None = Field(default=None, alias="for")
    steps: tuple[ReviewStep, ...] = ()
    overrides_risk: StrictBool = False
    note: InlineText = ""

    @property
    def is_loosening(self) -> bool:
        """Return whether a certain match replaces the risk class's outcome and the action's queue."""
        return self.then == "allow" or self.overrides_risk

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        if (self.then == "hold") != (self.hold_for is not None):
            raise ValueError(_("A hold needs “for”, such as 10m, and only a hold takes it."))
        if self.steps and self.then != "review":
            raise ValueError(_("Only a review has steps."))
        _require_unique_names([step.name for step in self.steps])
        return self


class Budget(SchemaModel):
    """A limit such as `{USD: 50, within: 1d}`. `count` limits the number of calls, with or without amounts."""

    model_config = ConfigDict(extra="allow", frozen=True)
    within: Period
    count: PositiveCount | None = None
    per: AggregateScope | None = None

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        if self.model_extra or not self.count:
            object.__setattr__(self, "__pydantic_extra__", parse_currency_amounts(self.model_extra))
        return self

    @cached_property
    def conditions(self) -> list[Condition]:
        """Return one condition per limit, which is true when that limit is exceeded."""
        limits = {"total": self.model_extra, "count": self.count}
        window: dict[str, Any] = {"within": self.within, "per": self.per}
        return [Condition(field=key, op=">", value=limit, **window) for key, limit in limits.items() if limit]


class Action(SchemaModel):
    name: Name
    title: InlineText = ""
    risk: Risk | None = None
    queue: QueueName = DEFAULT_QUEUE
    summary: InlineText = ""
    if_wrong: MultilineText = ""
    if_rejected: MultilineText = ""
    json_schema: Annotated[dict[str, Any], AfterValidator(check_schema)] | None = Field(default=None, alias="schema")
    amount: Name | None = None
    amount_in: Literal["major", "minor"] = "major"
    exponents: dict[CurrencyCode, Exponent] = {}
    currency: Name | None = None
    fixed_currency: CurrencyCode | None = None
    counterparty: Items[Name] = ()
    reference: Name | None = None
    account: Literal[False] | Name | None = None  # None: an argument with a default name. False: no account.
    cost_centre: Name | None = None
    free_edit: Items[Name] = ()
    sensitive: Items[Name] = ()
    decisions: tuple[DecisionType, ...] = ("approve", "edit", "reject", "take_over")
    self_approval: StrictBool = False
    timeout: TimeoutDuration = DEFAULT_TIMEOUT
    valid_for: TimeoutDuration = DEFAULT_VALIDITY
    receipt_within: TimeoutDuration = timedelta(minutes=15)
    undone_by: Name | None = None
    retain_for: Duration | None = None
    budget: Budget | None = None
    rules: Items[Rule] = ()

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        if self.amount and bool(self.currency) == bool(self.fixed_currency):
            message = _("An action with an amount needs either “currency” or “fixed_currency”.")
            raise CrossFieldError(message, "currency")
        if self.exponents and self.amount_in != "minor":
            raise CrossFieldError(_("Exponents apply only to an amount in minor units."), "exponents")
        if self.budget and self.risk != "costly" and not self.amount:
            raise CrossFieldError(_("Only a costly action, or one with an amount, has a budget."), "budget")
        for condition in self.conditions:
            if condition.field in ("amount", "total") and not self.amount:
                raise CrossFieldError(_("To limit money, say which argument is the amount."), "amount")
            if not self.counterparty and (condition.field == "new_counterparty" or condition.per == "counterparty"):
                raise CrossFieldError(_("To test the counterparty, say which argument names it."), "counterparty")
        if "cost_centre_owner" in self.approvers and not self.cost_centre:
            raise CrossFieldError(_("To ask the cost centre's owner, say which argument names it."), "cost_centre")
        _require_unique_names([*self.queues, *(APPROVER_STEP_PREFIX + approver for approver in self.approvers)])
        if any(queue.startswith(ADDED_STEP_PREFIX) for queue in self.queues):
            raise ValueError(_("A queue's name cannot start with “%s”.") % ADDED_STEP_PREFIX)
        _require_unique_names([rule.name for rule in self.rules])
        return self

    @cached_property
    def conditions(self) -> list[Condition]:
        rule_conditions = [condition for rule in self.rules for condition in rule.when]
        return [*self.budget.conditions, *rule_conditions] if self.budget else rule_conditions

    @cached_property
    def has_working_day_condition(self) -> bool:
        return any(condition.field == "working_day" for condition in self.conditions)

    @property
    def is_reviewed_by_default(self) -> bool:
        return self.risk not in ("harmless", "traceable") and not (self.risk == "costly" and self.budget)

    @cached_property
    def queues(self) -> set[str]:
        return {self.queue, *(step.queue for rule in self.rules for step in rule.steps if step.queue)}

    @cached_property
    def approvers(self) -> set[Approver]:
        return {step.approver for rule in self.rules for step in rule.steps if step.approver}


class QueuePolicy(SchemaModel):
    name: QueueName
    limit: CurrencyAmounts | None = None
    escalates_to: QueueName | None = None
    reauthenticate_above: CurrencyAmounts | None = None


class ExchangeRates(SchemaModel):
    """`rates` has the units of `base` for one unit of each currency. `valid_until` is their last valid day."""

    base: CurrencyCode
    rates: Annotated[dict[str, Decimal], BeforeValidator(parse_rates)]
    valid_until: Annotated[date, BeforeValidator(parse_expiry_date)]

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        if self.base in self.rates:
            raise CrossFieldError(_("%s is the base currency, so it takes no rate.") % self.base, "rates", self.base)
        return self


class Policy(SchemaModel):
    queues: tuple[QueuePolicy, ...] = ()
    actions: tuple[Action, ...] = ()
    calendar: Calendar = Calendar()
    exchange_rates: ExchangeRates | None = None

    @model_validator(mode="after")
    def validate_consistency(self) -> Self:
        _require_unique_names([queue.name for queue in self.queues])
        _require_unique_names([action.name for action in self.actions])
        for index, queue in enumerate(self.queues):
            path = ("queues", index, "escalates_to")
            self._require_queue(queue.escalates_to, *path)
            chain = [queue.name]
            while next_queue := self.get_queue(chain[-1]).escalates_to:
                if next_queue in chain:
                    cycle = " → ".join([*chain, next_queue])
                    raise CrossFieldError(_("Escalation goes in a circle: %s.") % cycle, *path)
                chain.append(next_queue)
        for index, action in enumerate(self.actions):
            self._require_queue(action.queue, "actions", index, "queue")
            for rule_index, rule in enumerate(action.rules):
                for step_index, step in enumerate(rule.steps):
                    self._require_queue(step.queue, "actions", index, "rules", rule_index, "steps", step_index)
        return self

    def _require_queue(self, name: str | None, *path: str | int) -> None:
        if name and name != DEFAULT_QUEUE and name not in self.queues_by_name:
            raise CrossFieldError(_("There is no queue named “%s”.") % name, *path)

    @cached_property
    def queues_by_name(self) -> dict[str, QueuePolicy]:
        return {queue.name: queue for queue in self.queues}

    @cached_property
    def actions_by_name(self) -> dict[str, Action]:
        return {action.name: action for action in self.actions}

    def replace_sections(self, **sections: Any) -> "Policy":
        """Return a validated copy with `sections` replaced. `model_copy` would keep stale cached properties."""
        return Policy(**{name: getattr(self, name) for name in Policy.model_fields} | sections)

    @cached_property
    def approver_queues(self) -> set[str]:
        """Return the queues of the actions that have a step with an approver."""
        return {action.queue for action in self.actions if action.approvers}

    @cached_property
    def aggregate_conditions_by_action(self) -> dict[str, list[tuple[str, Condition]]]:
        """Map an action's name to the totals and counts that include it, each with the action that defines it."""
        conditions: dict[str, list[tuple[str, Condition]]] = {}
        for action in self.actions:
            for condition in action.conditions:
                for counted_name in {action.name, *condition.across} if condition.within else ():
                    conditions.setdefault(counted_name, []).append((action.name, condition))
        return conditions

    def get_queue(self, name: str) -> QueuePolicy:
        return self.queues_by_name.get(name) or QueuePolicy(name=name)

    def get_rates(self, at: datetime | None = None) -> RateTable:
        """Return the exchange rates, or an empty table if they had expired by `at`, which defaults to now."""
        rates = self.exchange_rates
        return RateTable(rates.base, rates.rates) if rates and get_local_date(at) <= rates.valid_until else NO_RATES

    def get_escalation_chain(self, name: str) -> list[str]:
        """Return the queue `name`, followed by each queue that it escalates to in turn."""
        next_queue = self.get_queue(name).escalates_to
        return [name, *self.get_escalation_chain(next_queue)] if next_queue else [name]

    def get_action(self, name: str) -> Action:
        """Return the action `name`. An unconfigured action, or a question, gets the default settings."""
        if name == CHANGE_ACTION:
            return _CHANGE_ACTION
        return self.actions_by_name.get(name) or _UNCLASSIFIED_ACTION.model_copy(update={"name": name})


def _require_unique_names(names: list[str]) -> None:
    if len(set(names)) < len(names):
        raise ValueError(_("“%s” is named twice.") % next(name for name in names if names.count(name) > 1))


_UNCLASSIFIED_ACTION = Action(name="unclassified")
_CHANGE_ACTION = Action(name=CHANGE_ACTION, queue=CHANGE_QUEUE, decisions=("approve", "reject"), timeout=timedelta(7))
