"""Load, lock and publish policy versions."""

import hashlib
from collections import defaultdict
from dataclasses import dataclass
from functools import cached_property, lru_cache

from django.db import transaction
from django.dispatch import Signal

from approvals.models import PolicyVersion, Queue
from approvals.policy.schema import Condition, Policy
from audit.log import Actor, record_event
from common.db.locks import acquire_advisory_locks, acquire_shared_lock
from common.db.statements import PreparedQuery
from sayso import exactjson

policy_published = Signal()  # Sent inside the transaction, with the policy `before` and `after`.

_PUBLICATION_LOCK = "policy publication"

LATEST_VERSION_QUERY = PreparedQuery(
    lambda: PolicyVersion.objects.order_by("-number").values_list("number", "digest")[:1]
)


@dataclass(frozen=True)
class VersionedPolicy:
    number: int
    policy: Policy

    @cached_property
    def aggregate_conditions_by_action(self) -> dict[str, list[tuple[str, Condition]]]:
        """Map an action's name to the totals and counts that include it, each with the action that defines it."""
        conditions = defaultdict(list)
        for action in self.policy.actions:
            for condition in action.conditions:
                for counted_name in {action.name, *condition.across} if condition.within else ():
                    conditions[counted_name].append((action.name, condition))
        return dict(conditions)


_EMPTY_VERSION = VersionedPolicy(0, Policy())


def get_current_version() -> VersionedPolicy:
    return get_version_by_digest(*next(iter(LATEST_VERSION_QUERY.fetch_rows()), ()))


def get_version_by_digest(number: int | None = None, digest: str | None = None) -> VersionedPolicy:
    """Return the version for a row of `LATEST_VERSION_QUERY`, which may have been joined to another query."""
    return _load_version(number, digest) if number else _EMPTY_VERSION


def get_version(number: int) -> VersionedPolicy:
    if not number:
        return _EMPTY_VERSION
    return _load_version(number, PolicyVersion.objects.values_list("digest", flat=True).get(pk=number))


@lru_cache(maxsize=16)
def _load_version(number: int, digest: str) -> VersionedPolicy:
    # The digest is in the cache key because a number is used again after a rollback or a restore.
    document = PolicyVersion.objects.get(pk=number).document
    return VersionedPolicy(number, Policy.model_validate(exactjson.loads(document)))


def lock_policy() -> VersionedPolicy:
    """Return the current version, and prevent other transactions from replacing it until this one ends."""
    acquire_advisory_locks("policy")
    return get_current_version()


def block_publication() -> None:
    """Wait for a running `publish_version` to commit, and block the next one until this transaction ends.

    Call it before locking any proposal, since `publish_version` locks proposals while it holds the exclusive lock. Read
    the version in a later statement, since a statement's snapshot is taken before it waits.
    """
    acquire_shared_lock(_PUBLICATION_LOCK)


def block_proposal_writes() -> VersionedPolicy:
    """Return the current version. Until this transaction ends, no other publishes a version or writes a proposal."""
    version = lock_policy()
    acquire_advisory_locks(_PUBLICATION_LOCK)
    return version


@transaction.atomic
def publish_version(*, policy: Policy, actor: Actor, comment: str = "") -> VersionedPolicy:
    """Store `policy` as a new version, unless it equals the current one. Return the version in force."""
    previous = lock_policy()
    data = policy.to_dict()
    document = exactjson.dumps(data)
    if document == exactjson.dumps(previous.policy.to_dict()):
        return previous
    # No write under the old policy may commit after the proposals are reindexed.
    acquire_advisory_locks(_PUBLICATION_LOCK)
    Queue.objects.bulk_create([Queue(name=queue.name) for queue in policy.queues], ignore_conflicts=True)
    number, digest = previous.number + 1, hashlib.sha256(document.encode()).hexdigest()
    PolicyVersion.objects.create(number=number, document=document, digest=digest, by_name=actor.name, comment=comment)
    facts, body = {"version": number, "digest": digest}, {"comment": comment, "policy": data}
    record_event("policy.changed", actor=actor, subject="policy", facts=facts, body=body)
    policy_published.send(None, before=previous.policy, after=policy)
    return _load_version(number, digest)
