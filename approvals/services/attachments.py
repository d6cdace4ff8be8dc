"""Store and serve a proposal's files. They are bound to it by hash, and never served as active content."""

import hashlib
import uuid
from collections.abc import Iterator, Sequence
from datetime import timedelta

from django.conf import settings
from django.core.files.base import ContentFile
from django.db import transaction
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpResponse
from django.utils import timezone
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from agents.models import Agent, User
from approvals import permissions
from approvals.formatting import format_single_line
from approvals.models import Attachment, Proposal
from audit.log import record_event
from common.exceptions import InvalidInputError, NotFoundError, PayloadTooLargeError, ServiceError

BINARY_MEDIA_TYPE = "application/octet-stream"
# Only formats that cannot run script are previewed, so SVG and HTML are downloads.
PREVIEW_MEDIA_TYPES = {
    b"%PDF-": "application/pdf",
    b"\x89PNG\r\n\x1a\n": "image/png",
    b"\xff\xd8\xff": "image/jpeg",
    b"GIF8": "image/gif",
}
UNUSED_UPLOAD_TTL = timedelta(days=7)


class AttachmentDamagedError(ServiceError):
    status, code = 409, "attachment_damaged"


def store_attachment(*, by: Agent | User, agent_name: str, name: str, content: bytes, via: str = "api") -> Attachment:
    permissions.require_active_agent(by)
    if len(content) > settings.SAYSO_MAX_ATTACHMENT_BYTES:
        max_mebibytes = settings.SAYSO_MAX_ATTACHMENT_BYTES // 2**20
        raise PayloadTooLargeError(_("An attachment may have at most %s MiB.") % max_mebibytes)
    if not content:
        raise InvalidInputError(_("The file is empty."), field="file")
    attachment = Attachment(
        agent_id=agent_name,
        name=format_single_line(name.replace("\\", "/").rpartition("/")[2], 200) or "attachment",
        sha256=hashlib.sha256(content).hexdigest(),
        size=len(content),
        media_type=_detect_media_type(content),
    )
    with transaction.atomic():
        attachment.file.save(attachment.id.hex, ContentFile(content))
        actor, facts = by.as_actor(via), {"size": attachment.size, "media_type": attachment.media_type}
        record_event("attachment.stored", actor=actor, subject=str(attachment.id), agent=agent_name, facts=facts)
    return attachment


def build_orphaned_filter(min_age: timedelta) -> Q:
    """Return a filter for uploads older than `min_age` that were never attached to a proposal."""
    links = Attachment.proposals.through.objects.filter(attachment=OuterRef("id"))
    return Q(~Exists(links), created_at__lt=timezone.now() - min_age)


def _get_usable_uploads(agent_name: str) -> QuerySet[Attachment]:
    return Attachment.objects.filter(agent_id=agent_name).exclude(build_orphaned_filter(UNUSED_UPLOAD_TTL))


def get_attachments(agent_name: str, ids: Sequence[uuid.UUID | str]) -> list[Attachment]:
    uploads_by_id = _get_usable_uploads(agent_name).in_bulk(ids) if ids else {}
    try:
        return [uploads_by_id[uuid.UUID(str(attachment_id))] for attachment_id in dict.fromkeys(ids)]
    except KeyError as error:
        detail = (
            f"attachments: {error.args[0]} is not an upload of the agent “{agent_name}”, or expired after "
            f"{UNUSED_UPLOAD_TTL.days} days without use. Upload it first."
        )
        raise InvalidInputError(detail, field="attachments") from None


def link_answer_attachments(proposal: Proposal, result: object) -> None:
    """Attach the uploads that `result` references to `proposal`, so that its viewers may download them."""
    if references := list(_iter_file_references(result)):
        hashes = [str(reference["sha256"])[:64] for reference in references]
        uploads = _get_usable_uploads(proposal.agent_id).filter(sha256__in=hashes)
        proposal.files.add(*(upload for upload in uploads if upload.to_dict() in references))


def build_attachment_response(by: Agent | User, attachment_id: uuid.UUID | str) -> HttpResponse:
    attachment = Attachment.objects.filter(id=attachment_id).first()
    if not attachment or not _can_view_attachment(by, attachment):
        raise NotFoundError(_("There is no such attachment, or you may not see it."))
    try:
        with attachment.file.open("rb") as file:
            content = file.read()
    except FileNotFoundError:
        content = b""
    if hashlib.sha256(content).hexdigest() != attachment.sha256:
        raise AttachmentDamagedError(_("The stored file is missing, or is not the one that was attached."))
    # Browsers refuse to show a PDF in a sandbox; their viewers isolate it from the page anyway.
    sandbox = "" if attachment.media_type == "application/pdf" else "; sandbox"
    headers = {
        "Content-Disposition": content_disposition_header(attachment.media_type == BINARY_MEDIA_TYPE, attachment.name),
        "Content-Security-Policy": f"default-src 'none'; frame-ancestors 'self'{sandbox}",
        "X-Content-Type-Options": "nosniff",
        "X-Frame-Options": "SAMEORIGIN",
        "Cache-Control": "private, no-store",
    }
    return HttpResponse(content, content_type=attachment.media_type, headers=headers)


def _can_view_attachment(by: Agent | User, attachment: Attachment) -> bool:
    if isinstance(by, Agent):
        return attachment.agent_id == by.name
    return permissions.get_visible_proposals(by).filter(files=attachment).exists()


def _detect_media_type(content: bytes) -> str:
    if content[:4] == b"RIFF" and content[8:12] == b"WEBP":
        return "image/webp"
    return next((name for magic, name in PREVIEW_MEDIA_TYPES.items() if content.startswith(magic)), BINARY_MEDIA_TYPE)


def _iter_file_references(value: object) -> Iterator[dict[str, object]]:
    if isinstance(value, dict) and value.keys() >= {"id", "sha256"}:
        yield value
    elif isinstance(value, dict | list):
        for member in value.values() if isinstance(value, dict) else value:
            yield from _iter_file_references(member)
