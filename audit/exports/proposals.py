"""The proposals export: one row for each proposal, in its state at the cut-off."""

from collections.abc import Iterator
from decimal import Decimal

from django.db.models import Case, Q, When

from audit.event_rows import AT_COLUMN, BODY_COLUMN, RawRow, compile_row_reader, group_by_subject, load_large_bodies
from audit.event_types import PROPOSAL_CREATED, REVISION_EVENTS, Trait, get_event_names
from audit.exports.selection import ExportSelection, filter_histories
from audit.exports.tables import ExportRow, ExportTable
from audit.masking.events import MarkedPaths, build_row_mask, collect_paths, load_marked_paths
from audit.masking.mask import NO_MASK
from audit.models import PROPOSAL_EVENT_FILTER
from audit.payloads import BodySummary, EventFacts, parse_body_summary, parse_facts
from sayso import exactjson
from sayso.logformat import EXACT_CONTEXT

RESULT_EVENTS = get_event_names(Trait.RESULT)
EXECUTED_STATES = ("succeeded", "taken_over", "rolled_back")
_COLUMNS = ("subject", "id", "name", AT_COLUMN, "actor", "state", "decision", "amount", "currency", "facts")
_ERASED_BODY = BodySummary()


def _iter_rows(selection: ExportSelection) -> Iterator[ExportRow]:
    is_change = Q(seq__lte=selection.cut_off.seq) & ~Q(name__in=[PROPOSAL_CREATED, *get_event_names(Trait.PERIODIC)])
    creations = selection.filter_events(Q(name=PROPOSAL_CREATED))
    changes = filter_histories(creations, PROPOSAL_EVENT_FILTER & is_change)
    exported_body = Case(When(name__in=[*REVISION_EVENTS, *RESULT_EVENTS], then=BODY_COLUMN))
    read_creations = compile_row_reader(creations.values_list(*_COLUMNS, "seq", "agent", "action", BODY_COLUMN))
    read_changes = compile_row_reader(changes.values_list(*_COLUMNS, exported_body))
    marked = load_marked_paths()
    for window in selection.iter_windows():
        if creation_rows := read_creations(**window):
            histories = group_by_subject(read_changes(**window))
            for event in creation_rows:
                yield _build_row(selection, event, sorted(histories[event[0]]), marked)


def _build_row(selection: ExportSelection, created: RawRow, history: list[RawRow], marked: MarkedPaths) -> ExportRow:
    subject, _, _, created_at, _, state, _, proposed_amount, proposed_currency, facts_json = created[:-4]
    seq, agent, action, body = created[-4:]
    first_facts = parse_facts(facts_json)
    revisions, result_event, state_at = [created], None, created_at
    amount, currency, rejected_by = proposed_amount, proposed_currency, ""
    amount_facts_json = facts_json
    approvers: dict[int, str] = {}
    flags = dict.fromkeys(first_facts.flags)
    for event in history:
        _, event_id, name, at, actor, new_state, decision, new_amount, new_currency, facts_json, _ = event
        if state not in EXECUTED_STATES:  # A later policy may re-read the amount, but a bundle totals the receipts.
            amount, currency, amount_facts_json = new_amount, new_currency, facts_json
        if new_state != state:
            state, state_at = new_state, at
        if decision or '"voids"' in facts_json or '"new_flags"' in facts_json or name in REVISION_EVENTS:
            facts = parse_facts(facts_json)
            flags |= dict.fromkeys(facts.new_flags)
            for voided_id in facts.voids:
                approvers.pop(voided_id, None)
            if decision in ("approve", "take_over") or (decision == "edit" and facts.step):
                approvers[event_id] = _format_approver(actor, facts)
            elif decision in ("reject", "revoke"):
                rejected_by = actor
        if name in REVISION_EVENTS:
            revisions.append(event)
        elif name in RESULT_EVENTS:
            result_event = event
        elif name == "proposal.reopened":
            result_event = None
    bodies = [event[-1] for event in load_large_bodies(filter(None, (*revisions, result_event)))]
    contents = [_ERASED_BODY if text is None else parse_body_summary(text) for text in bodies]
    latest = contents[len(revisions) - 1]
    receipt = bytes(contents[-1].result).decode() if result_event else "null"
    summary, counterparty, arguments = latest.summary, latest.counterparty, bytes(latest.arguments).decode()
    key, run = first_facts.key, first_facts.run or ""
    paths = collect_paths(marked, action, [event[9] for event in revisions])
    if (mask := build_row_mask(paths, bodies, contents, f"{key} {run}")) is not NO_MASK:
        summary, counterparty = mask.mask_excerpt(summary), mask.mask_excerpt(counterparty)
        key, run = mask.mask_text(key), mask.mask_text(run)
        arguments = arguments and exactjson.dumps(mask.mask_arguments(exactjson.loads(arguments)))
        receipt = exactjson.dumps(mask.mask_document(exactjson.loads(receipt)))
    return [
        seq, subject, key, selection.to_local_time(created_at), agent, action, state, summary, counterparty,
        proposed_amount, proposed_currency, amount, currency, first_facts.requested_by, first_facts.outcome,
        "; ".join(approvers.values()), rejected_by, "" if receipt == "null" else receipt,
        selection.to_local_time(state_at), len(revisions), "; ".join(flags), first_facts.policy_version,
        run, first_facts.compensates or "", arguments, body is None, *_build_rate_cells(amount, amount_facts_json),
    ]  # fmt: skip


def _format_approver(actor: str, facts: EventFacts) -> str:
    if facts.delegated_by:
        return f"{actor} (in their own right, while standing in for {facts.delegated_by})"
    return f"{actor} (for {facts.on_behalf_of})" if facts.on_behalf_of else actor


def _build_rate_cells(amount: str | None, facts_json: str) -> ExportRow:
    """Return the exchange rate in `facts_json`, its base currency, and `amount` in that currency."""
    recorded = parse_facts(facts_json).exchange_rate if '"exchange_rate"' in facts_json else None
    if not (recorded and amount):
        return [None, "", None]
    rate = Decimal(recorded["rate"])
    return [f"{rate:f}", recorded["base"], f"{EXACT_CONTEXT.multiply(Decimal(amount), rate):f}"]


_HEADER = """
    seq proposal key created_at agent action state summary counterparty
    proposed_amount proposed_currency amount currency requested_by policy
    approvers rejected_by receipt
    state_at revision flags policy_version
    run compensates arguments erased exchange_rate base_currency base_amount
"""
PROPOSALS_TABLE = ExportTable("proposals", _HEADER, _iter_rows, grouped_by="state")
