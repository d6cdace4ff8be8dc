"""The decisions export: one row for each decision by a user, by policy or by a deadline."""

from collections.abc import Iterator

from django.db.models import Case, F, Q, TextField, Value, When

from audit.event_rows import AT_COLUMN, BODY_COLUMN, RawRow, compile_row_reader, group_by_subject, load_large_bodies
from audit.event_types import DEADLINE_DECISIONS, POLICY_DECISIONS, RESOLUTIONS, REVISION_EVENTS
from audit.exports.selection import ExportSelection, filter_histories
from audit.exports.tables import ExportRow, ExportTable
from audit.masking.events import MarkedPaths, build_row_mask, collect_paths, load_marked_paths
from audit.masking.mask import NO_MASK
from audit.models import Voiding
from audit.payloads import BodySummary, parse_body_summary, parse_facts

# Release 0.1.0 logged a user's resolution with an empty `decision`.
_RESOLVED = Q(
    actor_kind="person", name__in=["proposal.succeeded", "proposal.failed"], facts__contains='"resolved":true'
)
_ALARM_CLEARED = Q(name="proposal.alarm_cleared")
_DECISION_TYPE = Case(
    When(_RESOLVED, then=Value("resolve")),
    When(_ALARM_CLEARED, then=Value("clear_alarm")),
    default=F("decision"),
    output_field=TextField(),
)
_COLUMNS = (
    *("seq", "id", AT_COLUMN, "subject", "agent", "action", _DECISION_TYPE, "actor", "actor_kind", "actor_role"),
    *("via", "amount", "currency", "state", "facts"),
)
# Policy decides within the agent's call, so the event's own actor is the agent.
_AUTOMATIC_DECIDERS = {**dict.fromkeys(POLICY_DECISIONS, "policy"), **dict.fromkeys(DEADLINE_DECISIONS, "deadline")}
_ERASED_BODY = BodySummary()


def get_voided_event_ids(ids: list[int], selection: ExportSelection) -> set[int]:
    """Return the ids, in the range of `ids`, of the decision events that were void at the cut-off."""
    voidings = Voiding.objects.filter(seq__lte=selection.cut_off.seq).values_list("event", flat=True)
    return set(voidings.filter(event__range=(min(ids), max(ids)))) if ids else set()


def _iter_rows(selection: ExportSelection) -> Iterator[ExportRow]:
    decisions = selection.filter_events(~Q(decision="") | _RESOLVED | _ALARM_CLEARED)
    read_decisions = compile_row_reader(decisions.values_list(*_COLUMNS, BODY_COLUMN))
    revision_events = filter_histories(decisions, Q(name__in=REVISION_EVENTS))
    read_revisions = compile_row_reader(revision_events.values_list("subject", "id", "facts", BODY_COLUMN))
    marked = load_marked_paths()
    for window in selection.iter_windows():
        events = read_decisions(**window)
        voided_ids = get_voided_event_ids([event[1] for event in events], selection)
        revisions = group_by_subject(read_revisions(**window))
        for event in load_large_bodies(events):
            yield _build_row(selection, event, voided_ids, marked, revisions[event[3]])


def _build_row(
    selection: ExportSelection, event: RawRow, voided_ids: set[int], marked: MarkedPaths, revisions: list[RawRow]
) -> ExportRow:
    seq, event_id, at, subject, agent, action, decision, actor, actor_kind, role, via = event[:-5]
    amount, currency, state, facts_json, body = event[-5:]
    facts, content = parse_facts(facts_json), _ERASED_BODY if body is None else parse_body_summary(body)
    if decider := _AUTOMATIC_DECIDERS.get(decision):
        actor, actor_kind, role = decider, decider, ""
    revision = content if content.digest else content.shown or content  # An edit has its own revision.
    if decision in RESOLUTIONS:  # Its event has no summary, so use that of the revision which it resolved.
        [row] = load_large_bodies([max(row for row in revisions if row[1] < event_id)])
        revision = parse_body_summary(row[3] or "{}")
    summary, digest, comment = revision.summary, revision.digest, content.comment
    paths = collect_paths(marked, action, [row[2] for row in revisions])
    bodies = [row[3] for row in load_large_bodies(revisions) if row[3]]
    if (mask := build_row_mask(paths, [*bodies, body], [*map(parse_body_summary, bodies), content])) is not NO_MASK:
        summary, digest, comment = mask.mask_excerpt(summary), mask.mask_digest(digest), mask.mask_text(comment)
    return [
        seq, event_id, selection.to_local_time(at), subject, agent, action, decision, actor, actor_kind, role,
        facts.on_behalf_of, via, amount, currency, summary, comment, facts.revision, facts.step, facts.queue,
        bool(facts.final), event_id in voided_ids, state, facts.policy_version, "; ".join(facts.rules), digest,
        body is None, facts.delegated_by, facts.added_by,
    ]  # fmt: skip


_HEADER = """
    seq event at proposal agent action type by by_kind role
    on_behalf_of via amount currency summary comment revision step queue
    final void state policy_version rules digest
    erased delegated_by added_by
"""
DECISIONS_TABLE = ExportTable("decisions", _HEADER, _iter_rows, grouped_by="type")
