"""Erase every copy of a closed proposal's content. Its key, state, amount and keyed digests are kept."""

import time
import uuid
from collections.abc import Callable, Iterable
from contextlib import suppress
from datetime import timedelta

from django.db import transaction
from django.db.models import Exists, F, OuterRef, Q, QuerySet
from django.utils import timezone
from django.utils.translation import gettext as _

from agents import outbox
from approvals.counterparties.lines import erase_lines
from approvals.models import OPEN_STATES, Attachment, Decision, Note, Proposal, Revision, State
from approvals.policy import versions
from approvals.services.attachments import UNUSED_UPLOAD_TTL, build_orphaned_filter
from approvals.services.persistence import DEADLINE_ACTOR, record_proposal_event
from audit.erasure import erase_event_bodies
from audit.legal_holds import Scope, lock_holds
from audit.log import Actor, record_event
from audit.models import LegalHold
from common.db.backends import truncate_write_ahead_log
from common.exceptions import ConflictError, InvalidInputError, NotFoundError
from sayso.logformat import ERASURE_EVENT

BATCH_SIZE = 100
MAX_SWEEP_SECONDS = 30  # The next sweep processes the remainder.
ORPHANED_UPLOAD_RETENTION = UNUSED_UPLOAD_TTL + timedelta(hours=1)  # By then no request can still be attaching one.
_ERASED_VALUES = {
    **dict.fromkeys(["question", "reason", "description", "digest", "summary", "counterparty", "comment"], ""),
    **dict.fromkeys(["answer_schema", "labels", "checkpoint_json", "result_json"]),
    **dict.fromkeys(["attachments", "reasons"], ()),
    "arguments_json": "{}",
    "name_keys": "",
}
_FIELD_BY_HOLD_SCOPE: dict[str, str] = {Scope.PROPOSAL: "id", Scope.ACTION: "action", Scope.AGENT: "agent_id"}


def erase_proposals(*, actor: Actor, proposal_ids: Iterable[uuid.UUID | str], reason: str) -> list[Proposal]:
    """Atomically erase `proposal_ids` and the proposals that copy their content, and return all of them."""
    if not reason.strip():
        raise InvalidInputError(_("Say why it is erased. The reason stays in the log."), field="reason")
    with transaction.atomic():
        holds = lock_holds()
        originals = map(_lock_by_id, proposal_ids)
        proposals = {copy.id: copy for original in originals for copy in _lock_with_copies(original)}
        for proposal in proposals.values():
            if retention_reason := _get_retention_reason(proposal, holds):
                raise ConflictError(retention_reason, code="not_erasable", proposal=proposal)
        erased = _erase_content(list(proposals.values()), actor, {"reason": reason.strip()})
    _purge_erased_data()
    return erased


def erase_expired_proposals() -> int:
    """Erase orphaned uploads, and the proposals closed for longer than `retain_for`; return the proposal count."""
    deadline, erased_count = time.monotonic() + MAX_SWEEP_SECONDS, 0
    actions = versions.get_current_version().policy.actions
    periods = {action.name: action.retain_for for action in actions if action.retain_for}
    for action, period in periods.items():
        cutoff = timezone.now() - period
        expired = Proposal.objects.filter(action=action, counted_at__lt=cutoff, changed_at__lt=cutoff, erased_at=None)
        expired = expired.exclude(state__in=OPEN_STATES).order_by("counted_at", "id")
        after_last = Q()
        while time.monotonic() < deadline:
            with transaction.atomic():
                holds = lock_holds()
                # Legal holds are applied in SQL too, or the proposals under a wide hold would consume every sweep.
                candidates = expired.filter(after_last).exclude(_build_legal_hold_filter(holds))
                batch = list(candidates.select_for_update(skip_locked=True)[:BATCH_SIZE])
                erasable = {copy.id: copy for row in batch for copy in _lock_expired_copies(row, periods, holds)}
                erased_count += len(_erase_content(list(erasable.values()), DEADLINE_ACTOR, None))
            if len(batch) < BATCH_SIZE:
                break
            last = batch[-1]
            after_last = Q(counted_at__gte=last.counted_at) & (Q(counted_at__gt=last.counted_at) | Q(id__gt=last.id))
    upload_count = _erase_orphaned_uploads(deadline)
    _purge_erased_data(flush=erased_count + upload_count > 0)
    return erased_count


def _erase_orphaned_uploads(deadline: float) -> int:
    orphans = Attachment.objects.filter(build_orphaned_filter(ORPHANED_UPLOAD_RETENTION)).exclude(sha256="")
    # Selected outside the transaction, so that no writer waits for the scan.
    ids, erased_count = list(orphans.values_list("id", flat=True)), 0
    for start in range(0, len(ids), BATCH_SIZE):
        with transaction.atomic():
            holds = lock_holds()
            if time.monotonic() > deadline or any(hold.scope == Scope.EVERYTHING for hold in holds):
                break
            batch = orphans.filter(id__in=ids[start : start + BATCH_SIZE])
            batch = batch.exclude(agent__in=[hold.target for hold in holds if hold.scope == Scope.AGENT])
            for upload in batch:
                record_event("attachment.erased", actor=DEADLINE_ACTOR, subject=str(upload.id), agent=upload.agent_id)
            erased_count += batch.update(name="", sha256="")
    return erased_count


def _lock_expired_copies(proposal: Proposal, periods: dict[str, timedelta], holds: list[LegalHold]) -> list[Proposal]:
    """Lock and return `proposal` and its copies, or return [] if any of them is locked or must be retained."""
    try:
        copies, now = _lock_with_copies(proposal), timezone.now()
    except ConflictError:
        return []
    must_retain = any(
        _get_retention_reason(copy, holds) or copy.changed_at > now - periods.get(copy.action, periods[proposal.action])
        for copy in copies
    )
    return [] if must_retain else copies


def _lock_without_waiting(proposals: QuerySet[Proposal]) -> list[Proposal]:
    """Lock `proposals` or raise. Other writes lock a compensation before its original, so waiting could deadlock."""
    locked = list(proposals.select_for_update(skip_locked=True))
    if contended := proposals.exclude(id__in=[proposal.id for proposal in locked]).first():
        message = _("The proposal %s is being changed right now, so nothing was erased. Try again.")
        raise ConflictError(message % contended.id, code="not_erasable")
    return locked


def _lock_by_id(proposal_id: uuid.UUID | str) -> Proposal:
    with suppress(ValueError):
        if proposals := _lock_without_waiting(Proposal.objects.filter(id=uuid.UUID(str(proposal_id).strip()))):
            return proposals[0]
    raise NotFoundError(_("There is no proposal with the id “%s”.") % proposal_id)


def _lock_with_copies(proposal: Proposal) -> list[Proposal]:
    return [proposal, *_find_copies(proposal, _lock_without_waiting)]


def _find_related(proposal: Proposal) -> list[Proposal]:
    """Return the proposal whose content `proposal` copies (or `proposal` itself), and all copies of that one."""
    repeated_ids = (reason["earlier"] for reason in proposal.reasons if reason["code"] == "same_rejection")
    source_id = proposal.compensates_id or next(repeated_ids, None)
    source = Proposal.objects.get(id=source_id) if source_id else proposal
    return [source, *_find_copies(source, list)]


def _find_copies(proposal: Proposal, fetch: Callable[[QuerySet[Proposal]], list[Proposal]]) -> list[Proposal]:
    """Return the compensations and automatic rejections that repeat the content of `proposal`, loaded by `fetch`."""
    copies = fetch(proposal.compensations.all()) if proposal.attempts else []
    if proposal.run and proposal.state == State.REJECTED:
        denials = fetch(Proposal.objects.filter(run=proposal.run, agent_id=proposal.agent_id, outcome="deny"))
        copies += [row for row in denials if any(reason.get("earlier") == str(proposal.id) for reason in row.reasons)]
    return copies


def _get_retention_reason(proposal: Proposal, holds: list[LegalHold]) -> str:
    if proposal.erased_at:
        return ""
    if proposal.state in OPEN_STATES or proposal.alarm:
        return _("The proposal %s is not closed yet, so nothing was erased.") % proposal.id
    related = _find_related(proposal) if holds else []
    for hold in holds:
        if any(_is_covered(other, hold) for other in related):
            message = _("The proposal %(id)s is under a legal hold (%(reason)s), so nothing was erased.")
            return message % {"id": proposal.id, "reason": hold.reason}
    return ""


def _is_covered(proposal: Proposal, hold: LegalHold) -> bool:
    return hold.scope == Scope.EVERYTHING or str(getattr(proposal, _FIELD_BY_HOLD_SCOPE[hold.scope])) == hold.target


def _build_legal_hold_filter(holds: list[LegalHold]) -> Q:
    """Return a filter for the proposals that `holds` cover, with their compensations and originals."""
    is_held = Q(pk__in=[])
    for hold in holds:
        is_global = hold.scope == Scope.EVERYTHING
        is_held |= Q(id=F("id")) if is_global else Q((_FIELD_BY_HOLD_SCOPE[hold.scope], hold.target))
    covered = Proposal.objects.filter(is_held)
    has_held_original = Exists(covered.filter(id=OuterRef("compensates")))
    return is_held | has_held_original | Exists(covered.filter(compensates=OuterRef("id")))


def _erase_content(proposals: list[Proposal], actor: Actor, body: dict[str, str] | None) -> list[Proposal]:
    proposals = [proposal for proposal in proposals if not proposal.erased_at]
    for start in range(0, len(proposals), BATCH_SIZE):
        ids = [proposal.id for proposal in proposals[start : start + BATCH_SIZE]]
        for proposal in proposals[start : start + BATCH_SIZE]:
            facts = {"revision": proposal.revision, "retention": body is None}
            record_proposal_event(ERASURE_EVENT, proposal, actor=actor, facts=facts, body=body)
            outbox.erase_resumptions(subject=str(proposal.id))
        Proposal.objects.filter(id__in=ids).update(**_ERASED_VALUES, erased_at=timezone.now())
        erase_lines(ids)
        revisions = Revision.objects.filter(proposal__in=ids)
        revisions.update(arguments_json="{}", attachments=(), digest="", context_json=None)
        Decision.objects.filter(proposal__in=ids).update(comment="")
        Note.objects.filter(proposal__in=ids).delete()
        # A file that several proposals share is erased with the last of them.
        in_use = Exists(Proposal.objects.filter(files=OuterRef("id"), erased_at=None))
        Attachment.objects.filter(~in_use, proposals__in=ids).update(name="", sha256="")
        erase_event_bodies(subjects=[str(proposal_id) for proposal_id in ids])
    return proposals


def _purge_erased_data(*, flush: bool = True) -> None:
    """Delete erased files. That cannot be rolled back, so it follows the commit; a sweep finishes it after a crash."""
    for attachment in Attachment.objects.filter(sha256=""):
        attachment.file.delete(save=False)
        attachment.delete()
    if flush:
        truncate_write_ahead_log()  # The write-ahead file still holds the old pages.
