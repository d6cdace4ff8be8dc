"""The masks of proposals, built from the log alone, and their use on events."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any

from django.db.models import Q

from audit.event_rows import disable_index, group_by_subject
from audit.event_types import Trait, get_event_names
from audit.masking.mask import NO_MASK, Mask, may_contain_secret, select_paths
from audit.models import PROPOSAL_EVENT_FILTER, Event
from audit.payloads import BodySummary, parse_facts
from sayso import exactjson

MarkedPaths = dict[str, list[str]]


def load_marked_paths() -> MarkedPaths:
    """Return the `sensitive` paths of each action in the policy in force, which also apply to earlier events."""
    policy_event = Event.objects.filter(disable_index(Q(name="policy.changed")), subject="policy").order_by("id").last()
    actions = policy_event.parsed_body["policy"].get("actions", ()) if policy_event else ()
    return {action["name"]: action["sensitive"] for action in actions if action.get("sensitive")}


def collect_paths(marked: MarkedPaths, action: str, revision_facts: Iterable[str]) -> set[str]:
    """Return the paths that are `sensitive` now, or were at a revision. `revision_facts` are those events' facts."""
    paths: set[str] = set()
    for facts in map(parse_facts, revision_facts):
        if marked or facts.sensitive:
            paths.update(facts.sensitive, select_paths(marked, action, is_compensation=bool(facts.compensates)))
    return paths


def build_event_mask(paths: Iterable[str], bodies: Iterable[str | None], **options: Callable[[Any], str]) -> Mask:
    """Return the mask for a proposal whose events have `bodies`. `options` are passed to `Mask`."""
    contents = [exactjson.loads(body) for body in bodies if body]
    names = ("context", "question", "reason", "description", "comment", "result")
    documents = [content.get(name) for content in contents for name in names]
    return Mask(paths, [content.get("arguments") for content in contents], documents, **options)


def build_row_mask(
    paths: Collection[str], bodies: Sequence[str | None], summaries: Iterable[BodySummary], other_text: str = ""
) -> Mask:
    """Return a row's mask, or NO_MASK if neither the `summaries` of `bodies` nor `other_text` can hold a secret."""
    texts = [other_text]
    for summary in summaries:
        texts += [str(summary.arguments, "utf-8"), str(summary.result, "utf-8"), summary.question, summary.comment]
    return build_event_mask(paths, bodies) if may_contain_secret(paths, "\n".join(texts)) else NO_MASK


def load_event_masks(subjects: Collection[str]) -> dict[str, Mask]:
    """Return the mask of each proposal in `subjects`. Any other subject maps to NO_MASK."""
    has_content = PROPOSAL_EVENT_FILTER & ~Q(name__in=get_event_names(Trait.PERIODIC))
    events = Event.objects.filter(disable_index(has_content), subject__in=subjects)
    marked = load_marked_paths()
    masks: dict[str, Mask] = defaultdict(lambda: NO_MASK)
    for subject, rows in group_by_subject(events.values_list("subject", "action", "facts", "body")).items():
        _subjects, actions, facts, bodies = zip(*rows, strict=True)
        masks[subject] = build_event_mask(collect_paths(marked, actions[0], facts), bodies)
    return masks


def mask_event_content(mask: Mask, content: dict[str, Any]) -> dict[str, Any]:
    """Return an event's body as the admin shows it."""
    maskers: dict[str, Callable[[Any], Any]] = {
        "arguments": mask.mask_for_review,
        "summary": mask.mask_excerpt,
        "counterparty": mask.mask_excerpt,
        "reasons": mask.mask_reasons,
        "digest": mask.mask_digest,
        "shown": partial(mask_event_content, mask),
    }
    return {name: maskers.get(name, mask.mask_document)(value) for name, value in content.items()}


def mask_event_facts(mask: Mask, facts: dict[str, Any]) -> dict[str, Any]:
    """Return an event's `facts` with the key and the run, which the agent chooses, masked."""
    return facts | {name: mask.mask_text(facts[name]) for name in ("key", "run") if facts.get(name)}
