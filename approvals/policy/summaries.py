"""The title of an action and the one-line summary of a proposal."""

import re
from decimal import Decimal

from approvals.formatting import format_money, format_single_line
from approvals.policy.facts import PolicyFacts
from approvals.policy.schema import Action
from approvals.policy.values import is_set, iter_values_at
from audit.masking.mask import PLACEHOLDER, Mask

MAX_LISTED_VALUES = 3
PLACEHOLDER_PATTERN = re.compile(r"\{([^{}]+)\}")


def get_action_title(action: Action) -> str:
    words = re.sub(r"[_\s]+", " ", format_single_line(action.name)).strip()
    return action.title or words[:1].upper() + words[1:]


def build_summary(action: Action, facts: PolicyFacts, mask: Mask) -> str:
    """Return one sentence that describes the call. Substitution is single-pass, so an argument is never a template."""
    arguments = mask.mask_arguments(facts.arguments) if mask.has_secrets else facts.arguments

    def format_argument(path: str) -> str:
        if facts.amount is not None and path in (action.amount, "amount"):
            return PLACEHOLDER if mask.is_sensitive_path(action.amount) else format_money(facts.amount, facts.currency)
        texts = list(dict.fromkeys(map(format_single_line, filter(is_set, iter_values_at(arguments, path)))))
        remainder = f" (+{len(texts) - MAX_LISTED_VALUES})" if len(texts) > MAX_LISTED_VALUES else ""
        return ", ".join(texts[:MAX_LISTED_VALUES]) + remainder or "—"

    if action.summary:
        return PLACEHOLDER_PATTERN.sub(lambda match: format_argument(match[1].strip()), action.summary)
    if action.amount:
        details = [format_argument(path) for path in (action.amount, *action.counterparty)]
    else:
        scalars = [(name, value) for name, value in arguments.items() if isinstance(value, str | int | Decimal)]
        details = [
            f"{format_single_line(name, 40).replace('_', ' ')} {format_single_line(value, 40)}"
            for name, value in scalars[:3]
        ]
    return f"{get_action_title(action)}: {', '.join(details)}" if details else get_action_title(action)
