"""The evaluation set: users' decisions as test data and training data for an agent."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from typing import Any

from django.db.models import Q

from audit.event_rows import compile_row_reader, disable_index
from audit.event_types import REVISION_EVENTS, USER_DECISIONS
from audit.exports.conversation import ConversationToolCall, get_preceding_messages
from audit.exports.decisions import get_voided_event_ids
from audit.exports.selection import ExportSelection
from audit.exports.tables import ExportTotals
from audit.exports.text_formats import encode_json_lines
from audit.masking.events import MarkedPaths, build_event_mask, collect_paths, load_marked_paths
from audit.masking.mask import NO_MASK
from audit.models import Event
from common.built_ins import CHANGE_ACTION
from sayso import exactjson

Example = dict[str, Any]
BATCH_SIZE = 20  # Small, since each example loads a whole conversation.
REJECTING_DECISIONS = ("reject", "revoke")


def stream_evaluation_set(selection: ExportSelection, totals: ExportTotals) -> Iterator[bytes]:
    format_example = EXAMPLE_FORMATTERS[selection.requested_filters.get("shape", "plain")]

    def iter_and_count_records() -> Iterator[Example]:
        for record in filter(None, map(format_example, _iter_examples(selection))):
            totals.row_count += 1
            yield record

    return encode_json_lines(iter_and_count_records())


def _iter_examples(selection: ExportSelection) -> Iterator[Example]:
    marked = load_marked_paths()
    is_example = Q(decision__in=USER_DECISIONS) & ~Q(action=CHANGE_ACTION)
    read_rows = compile_row_reader(selection.filter_events(is_example).values_list("id", "subject"))
    for window in selection.iter_windows():
        rows = read_rows(**window)
        voided_ids = get_voided_event_ids([event_id for event_id, _subject in rows], selection)
        for start in range(0, len(rows), BATCH_SIZE):
            subjects: dict[int, str] = dict(rows[start : start + BATCH_SIZE])
            is_rejection = Q(decision__in=REJECTING_DECISIONS, seq__lte=selection.cut_off.seq)
            condition = disable_index(Q(name__in=REVISION_EVENTS) | Q(id__in=subjects) | is_rejection)
            histories = defaultdict(list)
            for event in Event.objects.filter(condition, subject__in=set(subjects.values())).order_by("subject", "id"):
                histories[event.subject].append(event)
            for event_id, subject in subjects.items():
                if all(event.body for event in histories[subject]):
                    yield _build_example(event_id, histories[subject], event_id in voided_ids, marked, selection)


def _build_example(
    event_id: int, history: list[Event], is_void: bool, marked: MarkedPaths, selection: ExportSelection
) -> Example:
    decision_event = next(event for event in history if event.id == event_id)
    revisions = [event for event in history if event.name in REVISION_EVENTS]
    prior_revisions = [event for event in revisions if event.id < event_id]
    initial_body = prior_revisions[0].parsed_body
    proposed = next(event for event in reversed(prior_revisions) if event.name != "proposal.edited")
    # Possibly another user's edit.
    current = decision_event if decision_event.decision == "edit" else prior_revisions[-1]
    is_corrected = current is not proposed and decision_event.decision not in REJECTING_DECISIONS

    numbers: dict[str, int] = {}

    def get_placeholder(secret: str) -> str:
        """Return a placeholder for each distinct secret, so that a corrected field still differs from the original."""
        return f"[masked-{numbers.setdefault(secret, len(numbers) + 1)}]"

    mask = NO_MASK
    if selection.requested_filters.get("sensitive") != "shown":
        paths = collect_paths(marked, decision_event.action, [event.facts for event in revisions])
        mask = build_event_mask(paths, [event.body for event in history], get_placeholder=get_placeholder)

    def format_call(revision: Event) -> dict[str, object] | None:
        arguments = mask.mask_arguments(revision.parsed_body["arguments"])
        return {"name": decision_event.action, "arguments": arguments} if decision_event.action else None

    return {
        "id": f"{decision_event.subject}/{decision_event.id}",
        "proposal": decision_event.subject,
        "at": selection.to_local_time(decision_event.at),
        "agent": decision_event.agent,
        "action": decision_event.action,
        "decision": decision_event.decision,
        "by": decision_event.actor,
        "final": bool(decision_event.parsed_facts.get("final")),
        "void": is_void,
        "rollback": bool(prior_revisions[0].parsed_facts.get("compensates")),
        "overruled": any(event.decision in REJECTING_DECISIONS and event.id > event_id for event in history),
        "context": mask.mask_document(initial_body.get("context")),
        "reason": mask.mask_text(initial_body.get("reason") or ""),
        "description": mask.mask_text(initial_body.get("description") or ""),
        "question": mask.mask_text(initial_body.get("question") or ""),
        "proposed": format_call(proposed),
        "corrected": format_call(current) if is_corrected else None,
        "changed": list(decision_event.parsed_facts.get("changed", ())),
        "result": mask.mask_document(decision_event.parsed_body.get("result")),
        "comment": mask.mask_text(decision_event.parsed_body.get("comment") or ""),
    }


def _iter_prompt(example: Example, format_call: Callable[[ConversationToolCall], object]) -> Iterator[object]:
    """Yield the messages before the call or, if there are none, the agent's reason as a user message."""
    messages = get_preceding_messages((example["context"] or {}).get("messages"), example["action"])
    if not messages:
        yield {"role": "user", "content": example["reason"] or example["description"] or example["action"]}
    for message in messages:
        formatted: dict[str, object] = {"role": message.role, "content": message.content}
        if message.tool_calls:
            formatted["tool_calls"] = [format_call(call) for call in message.tool_calls]
        if message.role == "tool":
            formatted["tool_call_id"] = message.tool_call_id
        yield formatted


def _is_training_example(example: Example) -> bool:
    """Return whether `example` is a valid label for a call that a model made.

    An overruled approval would teach the call that the rejection forbids. A rollback is Sayso's own call.
    """
    return bool(example["action"]) and not (example["void"] or example["overruled"] or example["rollback"])


def _build_inspect_sample(example: Example) -> Example | None:
    if not _is_training_example(example):
        return None
    expected = None if example["decision"] in REJECTING_DECISIONS else example["corrected"] or example["proposed"]
    context = example["context"] or {}
    excluded_keys = ("id", "context", "question", "void", "rollback", "overruled")
    metadata = {name: value for name, value in example.items() if name not in excluded_keys}

    def format_call(call: ConversationToolCall) -> dict[str, object]:
        return {"id": call.id, "function": call.name, "arguments": call.arguments}

    return {
        "id": example["id"],
        "input": list(_iter_prompt(example, format_call)),
        "target": exactjson.dumps(expected),
        "metadata": {**metadata, "model": context.get("model"), "tools": context.get("tools")},
    }


def _build_preference_pair(example: Example) -> Example | None:
    """Return the TRL pair for an edit or a rejection. No other decision shows a preference."""
    is_rejected = example["decision"] in REJECTING_DECISIONS
    if not _is_training_example(example) or not (is_rejected or example["decision"] == "edit"):
        return None
    if example["corrected"] == example["proposed"]:  # One edit undid another.
        return None

    def format_call_turn(call: object) -> list[dict[str, object]]:
        return [{"role": "assistant", "content": "", "tool_calls": [{"type": "function", "function": call}]}]

    def format_call(call: ConversationToolCall) -> dict[str, object]:
        return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": call.arguments}}

    rejection_turn = [{"role": "assistant", "content": f"I should not do this. {example['comment']}".strip()}]
    return {
        "prompt": list(_iter_prompt(example, format_call)),
        "chosen": rejection_turn if is_rejected else format_call_turn(example["corrected"]),
        "rejected": format_call_turn(example["proposed"]),
        "tools": (example["context"] or {}).get("tools") or [],
    }


EXAMPLE_FORMATTERS: dict[str, Callable[[Example], Example | None]] = {
    "plain": lambda example: example,
    "inspect": _build_inspect_sample,
    "trl": _build_preference_pair,
}
