"""Classify an edit as a checker's or a maker's."""

from typing import Any

from approvals.policy.payments import Payment, read_payments
from approvals.policy.schema import Action
from approvals.policy.values import is_path_within, iter_differences


def is_maker_edit(action: Action, proposed: dict[str, Any], edited: dict[str, Any]) -> bool:
    return bool(action.amount) and not action.self_approval and not is_checker_edit(action, proposed, edited)


def is_checker_edit(action: Action, before: dict[str, Any], after: dict[str, Any]) -> bool:
    """Return whether `after` differs from `before` only by a lower amount or in `free_edit` arguments."""
    free_paths = [tuple(path.split(".")) for path in action.free_edit]
    old_payments, new_payments = read_payments(action, before), read_payments(action, after)
    if len(old_payments) != len(new_payments) or not all(map(_is_same_or_lower, old_payments, new_payments)):
        return False
    if action.amount and all(payment.amount is not None for payment in new_payments):
        free_paths.append(tuple(action.amount.split(".")))
    changed_paths = (path for path, _old, _new in iter_differences(before, after))
    return all(any(is_path_within(path, prefix) for prefix in free_paths) for path in changed_paths)


def _is_same_or_lower(old: Payment, new: Payment) -> bool:
    if (old.amount, old.currency) == (new.amount, new.currency):
        return True
    if old.amount is None or new.amount is None or old.currency != new.currency:
        return False
    return old.amount * new.amount >= 0 and abs(new.amount) <= abs(old.amount)
