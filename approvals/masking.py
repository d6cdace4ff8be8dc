"""The masks of stored proposals. `audit.masking.mask` decides what is secret."""

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any

from approvals.models import Proposal, Revision
from approvals.policy import versions
from approvals.policy.schema import Action, Policy
from audit.masking.mask import Mask, select_paths


def collect_paths(proposal: Proposal, *policies: Policy) -> set[str]:
    """Return the paths that any of `policies` marks `sensitive` for `proposal`."""
    paths: set[str] = set()
    for policy in policies:
        paths_by_action = {action.name: action.sensitive for action in policy.actions if action.sensitive}
        paths |= select_paths(paths_by_action, proposal.action, is_compensation=bool(proposal.compensates_id))
    return paths


def build_mask(proposal: Proposal, action: Action, arguments: dict[str, Any]) -> Mask:
    """Return the mask for what is about to be stored with `proposal`, which `action` reads from `arguments`."""
    paths = collect_paths(proposal, versions.get_current_version().policy) if proposal.compensates_id else ()
    return Mask({*action.sensitive, *paths}, [arguments], [proposal.question])


def mask_new_reasons(proposal: Proposal, action: Action, reasons: list[dict[str, Any]]) -> tuple[dict[str, Any], ...]:
    """Return `reasons` as they are stored with `proposal`: with the secrets that they quote masked."""
    if not any(reason.get("value") or reason.get("doubts") for reason in reasons):
        return tuple(reasons)
    return build_mask(proposal, action, proposal.arguments).mask_reasons(reasons)


def attach_masks(proposals: Iterable[Proposal], policy: Policy) -> None:
    """Give each of `proposals` its mask under `policy`, so that `get_mask` needs no query."""
    for proposal in proposals:
        set_mask(proposal, Mask(collect_paths(proposal, policy), [proposal.arguments], [proposal.question]))


def attach_full_masks(proposals: Collection[Proposal], policy: Policy) -> None:
    """Give each of `proposals` the mask for a page that shows its arguments, comments or result.

    That mask also has the secrets of earlier revisions, of the context and of the result, and the paths that were
    `sensitive` when the proposal was evaluated.
    """
    version_numbers = {proposal.policy_version for proposal in proposals}
    policies = {number: versions.get_version(number).policy for number in version_numbers}
    revisions = defaultdict(list)
    for revision in Revision.objects.filter(proposal__in=proposals):
        revisions[revision.proposal_id].append(revision)
    for proposal in proposals:
        paths = collect_paths(proposal, policy, policies[proposal.policy_version])
        argument_sets = [revision.arguments for revision in revisions[proposal.id]] or [proposal.arguments]
        contexts = [revision.context for revision in revisions[proposal.id]]
        texts = [proposal.question, proposal.reason, proposal.description, proposal.key, proposal.run]
        labels = list((proposal.labels or {}).values())
        set_mask(proposal, Mask(paths, argument_sets, [*contexts, texts, labels, proposal.result]))


def set_mask(proposal: Proposal, mask: Mask) -> None:
    proposal.__dict__["mask"] = mask


def get_mask(proposal: Proposal) -> Mask:
    """Return the mask with which to show `proposal`. Its stored summary may be older than the policy in force."""
    if "mask" not in proposal.__dict__:
        attach_masks([proposal], versions.get_current_version().policy)
    return proposal.__dict__["mask"]
