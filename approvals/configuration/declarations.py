"""Accept or dismiss a pending declaration, exactly as it was displayed."""

import hashlib

from django.utils.translation import gettext as _

from approvals.configuration.diff import FieldDifference, diff_values
from approvals.configuration.dual_control.submission import register_operation
from approvals.configuration.guards import guard_configuration_change
from approvals.models import Declaration
from approvals.services.declarations import get_pending_declarations, review_declaration
from audit.log import Actor
from common.exceptions import ConflictError
from sayso import exactjson


def compute_declaration_digest(declaration: Declaration) -> str:
    return hashlib.sha256(exactjson.encode(declaration.waiting or declaration.in_force)).hexdigest()


def _describe_acceptance(*, declaration_id: int, **_parameters: object) -> str:
    declaration = Declaration.objects.get(pk=declaration_id)
    values = {"action": declaration.action, "agent": declaration.agent_id}
    return _("Accept the declaration of %(action)s by %(agent)s") % values


def _diff_declaration(*, declaration_id: int, **_parameters: object) -> list[FieldDifference]:
    declaration = Declaration.objects.get(pk=declaration_id)
    old = declaration.in_force if declaration.waiting else dict.fromkeys(declaration.in_force, "")
    return diff_values(old, declaration.waiting or declaration.in_force)


@register_operation(
    "review_declaration",
    describe=_describe_acceptance,
    get_differences=_diff_declaration,
    is_exempt=lambda accept, **_: not accept,
)
def review_displayed_declaration(*, actor: Actor, declaration_id: int, digest: str, accept: bool) -> None:
    """Accept or dismiss the declaration, provided that it still has the `digest` of what was displayed."""
    with guard_configuration_change(actor):
        pending = get_pending_declarations().select_for_update().filter(pk=declaration_id).first()
        if not pending or compute_declaration_digest(pending) != digest:
            message = _("That declaration has changed or been dealt with since you looked, so nothing was done.")
            raise ConflictError(message)
        review_declaration(actor=actor, declaration_id=pending.pk, accept=accept)
