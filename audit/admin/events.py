"""The auditors' admin for events: the list, one event, a proposal's timeline, exports and integrity."""

import uuid
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from django.contrib import admin
from django.http import Http404, HttpRequest
from django.shortcuts import get_object_or_404
from django.template.response import TemplateResponse
from django.urls import URLPattern
from django.views.decorators.http import require_safe

from audit import search
from audit.admin.exports import exports_view
from audit.admin.forms import STATES, EventFilterForm, encode_cursor, list_distinct_values
from audit.admin.integrity import integrity_view
from audit.admin.reveal import consume_reveal
from audit.event_types import PROPOSAL_CREATED, REVISION_EVENTS, describe_event
from audit.masking.events import load_event_masks, mask_event_content, mask_event_facts
from audit.masking.mask import NO_MASK, Mask
from audit.models import PROPOSAL_EVENT_FILTER, Event
from common.admin import AuditedModelAdmin
from sayso import exactjson


@admin.register(Event)
class EventAdmin(AuditedModelAdmin[Event]):
    def has_module_permission(self, request: HttpRequest) -> bool:
        return getattr(request.user, "is_auditor", False)

    def get_urls(self) -> list[URLPattern]:
        return [
            self.build_path("audit/", require_safe(self.list_view), "events"),
            self.build_path("audit/events/<int:event_id>/", require_safe(self.detail_view), "event"),
            self.build_path("audit/proposals/<uuid:proposal_id>/", require_safe(self.timeline_view), "story"),
            self.build_path("audit/exports/", exports_view, "exports"),
            self.build_path("audit/integrity/", integrity_view, "chain"),
        ]

    def list_view(self, request: HttpRequest) -> TemplateResponse:
        # Not the stock changelist, which would count millions of rows and search them without a scan limit.
        form = EventFilterForm(request.GET)
        context: dict[str, object] = {
            "form": form,
            "states": STATES,
            "datalists": {f"{name}s": list_distinct_values(name) for name in ("actor", "agent", "action", "name")},
            "is_filtered": any(value for name, value in request.GET.items() if name not in ("q", "before")),
        }
        if form.is_valid():
            page, query = search.search_events(form.build_search()), form.cleaned_data["q"]
            summaries = search.get_proposal_summaries(page.events)
            masks = load_event_masks({event.subject for event in page.events if event.state})
            context["rows"] = [
                (event, describe_event(event), masks[event.subject].mask_excerpt(summaries.get(event.id, "")))
                for event in page.events
                if not _is_hidden_match(masks[event.subject], event, query)
            ]
            context["next_cursor"] = page.next_cursor and encode_cursor(page.next_cursor)
            context["stopped_at"] = page.stopped_at
            context["key_matches"] = search.find_proposals_by_key(query) if query else []
        status = 422 if form.errors else 200
        return TemplateResponse(request, "admin/audit/event/change_list.html", context, status=status)

    def detail_view(self, request: HttpRequest, event_id: int) -> TemplateResponse:
        event = get_object_or_404(Event, id=event_id)
        mask, context = _select_mask(request, event.subject) if event.state else (NO_MASK, {})
        context |= {
            "event": event,
            "description": describe_event(event),
            "facts": exactjson.dumps_indented(mask_event_facts(mask, event.parsed_facts)),
            "body": exactjson.dumps_indented(mask_event_content(mask, event.parsed_body)),
        }
        return TemplateResponse(request, "admin/audit/event/detail.html", context)

    def timeline_view(self, request: HttpRequest, proposal_id: uuid.UUID) -> TemplateResponse:
        events = list(Event.objects.filter(PROPOSAL_EVENT_FILTER, subject=str(proposal_id)).order_by("id"))
        if not events or events[0].name != PROPOSAL_CREATED:
            raise Http404
        mask, context = _select_mask(request, str(proposal_id))
        revision = next(event for event in reversed(events) if event.name in REVISION_EVENTS)
        context |= {
            "created": events[0],
            "created_facts": mask_event_facts(mask, events[0].parsed_facts),
            "latest": events[-1],
            "summary": mask.mask_excerpt(revision.parsed_body.get("summary", "")),
            "entries": list(_iter_timeline_entries(events, mask)),
        }
        return TemplateResponse(request, "admin/audit/event/timeline.html", context)


def _is_hidden_match(mask: Mask, event: Event, query: str) -> bool:
    """Return whether `query` matches `event` only in a part of a secret."""
    if not (query and mask.has_secrets):
        return False
    return mask.is_hidden_match(exactjson.dumps(query)[1:-1], f"{event.subject}\n{event.facts}\n{event.body}")


def _select_mask(request: HttpRequest, subject: str) -> tuple[Mask, dict[str, object]]:
    """Return the mask for a page about the proposal `subject`, and the context of `admin/reveal.html`."""
    is_revealed = consume_reveal(request, subject)
    mask = NO_MASK if is_revealed else load_event_masks([subject])[subject]
    context = {"is_revealed": is_revealed, "has_secrets": mask.has_secrets, "proposal_id": subject}
    return mask, context | {"next_url": request.path}


@dataclass
class AuditTimelineEntry:
    event: Event
    description: str
    is_void: bool
    content: dict[str, Any]  # The event's body, masked.
    arguments: list[tuple[str, str]] = field(default_factory=list)  # What was proposed, or shown to the decider.
    changes: list[tuple[str, str | None, str | None]] = field(default_factory=list)
    result: str = ""


def _iter_timeline_entries(events: list[Event], mask: Mask) -> Iterator[AuditTimelineEntry]:
    voided_ids = {event_id for event in events for event_id in event.parsed_facts.get("voids", ())}
    arguments: dict[str, str] = {}
    unmasked: dict[str, str] = {}
    for event in events:
        content = mask_event_content(mask, event.parsed_body)
        entry = AuditTimelineEntry(event, describe_event(event), event.id in voided_ids, content)
        if "shown" in content:
            entry.arguments = list(arguments.items())
        if event.name in REVISION_EVENTS:
            previous, arguments = arguments, dict(_flatten_arguments(content.get("arguments", {})))
            previous_unmasked, unmasked = unmasked, dict(_flatten_arguments(event.parsed_body.get("arguments", {})))
            if event.name == PROPOSAL_CREATED:
                entry.arguments = list(arguments.items())
            else:
                paths = (path for path in previous | arguments if previous_unmasked.get(path) != unmasked.get(path))
                entry.changes = [(path, previous.get(path), arguments.get(path)) for path in paths]
        if content.get("result") is not None:
            entry.result = exactjson.dumps_indented(content["result"])
        yield entry


def _flatten_arguments(value: object, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(value, dict | list) and (value or not path):
        for name, member in value.items() if isinstance(value, dict) else enumerate(value):
            # A name that contains a dot is quoted, so that it cannot shadow a nested field with the same path.
            part = exactjson.dumps(name) if "." in str(name) or name == "" else str(name)
            yield from _flatten_arguments(member, f"{path}.{part}" if path else part)
    else:
        yield path, value if isinstance(value, str) else exactjson.dumps(value)
