"""Find the cost centre that a call names."""

from typing import Any

from approvals.models import CostCentre
from approvals.policy.groups import read_groups
from approvals.policy.schema import Action
from approvals.policy.values import fold_text
from common.db.statements import Param, PreparedQuery

_COST_CENTRE_QUERY = PreparedQuery(lambda: CostCentre.objects.filter(key=Param("key")))


def get_cost_centre_key(code: str) -> str:
    """Return the lookup key of `code`. Only letter case and spacing are ignored, so `D3` differs from `D03`."""
    return fold_text(code)


def list_cost_centre_codes(action: Action, arguments: dict[str, Any]) -> list[str]:
    """Return each distinct code that `arguments` name, as budgets read them. A missing one is an empty string."""
    if not action.cost_centre:
        return [""]
    return [group.text for group in read_groups(action, arguments, action.cost_centre, get_cost_centre_key).values()]


def find_cost_centre_by_code(code: str) -> CostCentre | None:
    key = get_cost_centre_key(code)
    return _COST_CENTRE_QUERY.fetch_first(key=key) if key and "\0" not in key else None
