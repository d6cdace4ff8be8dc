"""The keyed digests by which a later proposal is matched to an earlier one as a duplicate or a repeat."""

from dataclasses import dataclass
from typing import Any, Self

from django.utils.functional import cached_property

from approvals import digests, user_matching
from approvals.counterparties.rejections import record_rejected_invoices
from approvals.models import Proposal, RejectionKey
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Action
from approvals.services.call_identity import compute_identity_key
from common.db.statements import insert_row

RUN_KEY_PREFIX = "run:"  # Prefix of the rejection keys that apply within one run. These do not depend on the policy.


@dataclass
class MatchKeys:
    proposal: Proposal
    action: Action
    facts: PolicyFacts

    @classmethod
    def from_proposal(cls, proposal: Proposal, action: Action, arguments: dict[str, Any] | None = None) -> Self:
        arguments = proposal.arguments if arguments is None else arguments
        return cls(proposal, action, PolicyFacts.from_arguments(action, arguments))

    @cached_property
    def content_key(self) -> str:
        if self.proposal.revision == 1 and self.facts.arguments is self.proposal.arguments:
            return self.proposal.first_key
        return digests.compute_content_key(self.proposal, self.facts.arguments)

    @cached_property
    def reference_key(self) -> str:
        """Return the digest of the normalized reference, or "" if the call has none."""
        return digests.compute_reference_key(self.action.name, self.facts.reference)

    @property
    def match_key(self) -> str:
        return self.reference_key or self.content_key

    @cached_property
    def counterparty_key(self) -> str | None:
        return digests.compute_counterparty_key(self.facts.counterparty) if self.facts.counterparty else None

    @cached_property
    def similarity_keys(self) -> list[str]:
        """Return the keys of which two proposals must share one to be similar."""
        facts = self.facts
        amount = facts.amount is not None and f"{facts.currency}{abs(facts.amount).normalize():f}"
        qualifiers = filter(None, [self.counterparty_key, amount]) if self.reference_key else ()
        return [f"{self.match_key}:{qualifier}" for qualifier in qualifiers] or [self.match_key]

    @cached_property
    def repeat_keys(self) -> dict[str, str]:
        """Map each key of this call to its reference digest, or to "" if the key matches whatever the reference.

        Two calls are repeats if they share a key for which they do not have different references.
        """
        facts, name = self.facts, self.action.name
        keys = [compute_identity_key(self.action, facts.arguments)]
        if self.counterparty_key and facts.amount is not None:
            keys.append(digests.compute_payment_key(name, self.counterparty_key, facts.currency, facts.amount))
        return dict.fromkeys([*keys, *self.similarity_keys], self.reference_key) | {self.content_key: ""}

    @cached_property
    def run_edit_key(self) -> str | None:
        agent_name, run = self.proposal.agent_id, self.proposal.run
        return RUN_KEY_PREFIX + digests.compute_keyed_digest(agent_name, run, self.content_key) if run else None

    @cached_property
    def run_rejection_key(self) -> str | None:
        file_hashes = [attachment["sha256"] for attachment in self.proposal.attachments]
        return self.run_edit_key and RUN_KEY_PREFIX + digests.compute_keyed_digest(self.run_edit_key, file_hashes)

    def set_lookup_keys(self) -> None:
        """Set the digest fields of the proposal, by which later proposals find it.

        If the policy now names an argument that it lacks, the agent may have renamed that, so the old digest stays.
        """
        proposal = self.proposal
        user_matching.index_proposal_names(proposal, self.action)
        proposal.match_key = self.match_key if self.action.amount else None
        if self.facts.counterparty or not self.action.counterparty:
            proposal.counterparty_key = self.counterparty_key

    def record_rejection(self) -> None:
        self.record_cancellation()
        self._insert_rejection_keys(self.run_rejection_key)

    def record_cancellation(self) -> None:
        self._insert_rejection_keys(*self.similarity_keys)
        record_rejected_invoices(self.proposal)

    def record_edit(self) -> None:
        self._insert_rejection_keys(self.run_edit_key)

    def _insert_rejection_keys(self, *keys: str | None) -> None:
        for key in filter(None, keys):
            insert_row(RejectionKey(key=key, proposal_id=self.proposal.id))


def compute_repeat_keys(action: Action, arguments: dict[str, Any]) -> dict[str, str]:
    """Return `MatchKeys.repeat_keys` for a call of `action` with `arguments`, without a query."""
    proposal = Proposal(action=action.name, revision=0)  # Not a first revision, so `first_key` is not read.
    return MatchKeys.from_proposal(proposal, action, arguments).repeat_keys
