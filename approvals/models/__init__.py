# ruff: noqa: F401
from approvals.models.changes import ConfigurationChange
from approvals.models.configuration import Declaration, PolicyVersion, Queue
from approvals.models.counterparties import (
    AccountSource,
    Counterparty,
    CounterpartyName,
    DuplicateDismissal,
    KnownAccount,
    PaymentLine,
)
from approvals.models.flags import DUPLICATE_FLAGS, Flag, has_new_warning
from approvals.models.grants import Delegation, HandOver, ProposalGrant, QueueGroupGrant, QueueUserGrant, UserNameKey
from approvals.models.history import Attachment, Decision, Note, RejectionKey, Revision, UnknownOutcomeKey
from approvals.models.notifications import Notification
from approvals.models.organisation import CostCentre
from approvals.models.proposal import OUTSIDE_HOME_QUEUE_FILTER, PRIORITIES, UNDECIDED_STATES, Proposal
from approvals.models.states import LIVE_FILTER, NOT_LIVE_STATES, OPEN_STATES, State
from approvals.models.totals import FormerRate, TotalEntry
from approvals.models.values import ExchangeRate, ExecutionAttempt, Step
