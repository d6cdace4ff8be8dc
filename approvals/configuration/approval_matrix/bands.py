"""Divide an action's amounts into bands that have one route each.

A route can change only at a figure of the policy, so it is sampled at each figure and once between each two.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from decimal import ROUND_CEILING, ROUND_FLOOR, Decimal
from itertools import zip_longest
from typing import NamedTuple

from approvals.configuration.approval_matrix.routes import PaymentRoute, PaymentRouter, is_decided_by_amount
from approvals.currencies import MINOR_UNITS
from approvals.policy.rates import RateTable
from approvals.policy.schema import Action, Policy
from approvals.policy.values import MAX_AMOUNT
from sayso.logformat import EXACT_CONTEXT

_UNLISTED_CURRENCY = "?"  # Not a valid code, so no policy has a figure or a rate for it.

Figures = dict[str, Decimal]


class Boundary(NamedTuple):
    amount: Decimal
    is_inclusive: bool


@dataclass(frozen=True)
class AmountBand:
    lower: Boundary
    upper: Boundary | None
    route: PaymentRoute


@dataclass(frozen=True)
class ApprovalMatrix:
    bands_by_currency: dict[str, list[AmountBand]]
    converted_currencies: list[str]  # Converted at their rate, they fall in the bands of the base currency.
    other_route: PaymentRoute | None  # Of any other currency. None if the action has a fixed currency.


def build_approval_matrix(router: PaymentRouter, action: Action) -> ApprovalMatrix:
    """Return the bands of `action`, which must have an amount."""
    all_figures, rates = _list_figures(router.policy, action), router.rates
    if currency := action.fixed_currency:
        return ApprovalMatrix({currency: _build_bands(router, action, all_figures, currency)}, [], None)
    other_route = router.route_payment(action, Decimal(1), _UNLISTED_CURRENCY)
    stated_currencies = [code for figures in all_figures for code in figures]
    bands_by_currency: dict[str, list[AmountBand]] = {}
    converted_currencies = []
    for currency in dict.fromkeys(filter(None, [rates.base, *stated_currencies, *rates.rates])):
        bands = _build_bands(router, action, all_figures, currency)
        routes = [band.route for band in bands]
        if routes == [other_route]:
            continue
        base_routes = [band.route for band in bands_by_currency.get(rates.base, ())]
        if currency not in stated_currencies and routes == base_routes:
            converted_currencies.append(currency)
        else:
            bands_by_currency[currency] = bands
    return ApprovalMatrix(bands_by_currency, converted_currencies, other_route)


def list_reachable_queues(policy: Policy, action: Action) -> list[str]:
    """Return the queues that `action` names, and those to which they escalate."""
    return sorted({queue for name in action.queues for queue in policy.get_escalation_chain(name)})


def _list_figures(policy: Policy, action: Action) -> list[Figures]:
    """Return each set of figures with which evaluation or routing compares the amount."""
    conditions = [condition for rule in action.rules if is_decided_by_amount(rule) for condition in rule.when]
    conditions += action.budget.conditions if action.budget else []
    queues = map(policy.get_queue, list_reachable_queues(policy, action))
    values = [condition.value for condition in conditions]
    values += [figures for queue in queues for figures in (queue.limit, queue.reauthenticate_above)]
    return [value for value in values if isinstance(value, dict)]


def _build_bands(router: PaymentRouter, action: Action, all_figures: list[Figures], currency: str) -> list[AmountBand]:
    minor_unit = Decimal(1).scaleb(-MINOR_UNITS.get(currency, 2))
    points = {point for figures in all_figures for point in _list_points(figures, currency, router.rates, minor_unit)}
    bands: list[AmountBand] = []
    for lower, upper, amount in _iter_intervals(sorted({Decimal(0), *points}), minor_unit):
        route = router.route_payment(action, amount, currency)
        if bands and bands[-1].route == route:
            bands[-1] = replace(bands[-1], upper=upper)
        else:
            bands.append(AmountBand(lower, upper, route))
    return bands


def _list_points(figures: Figures, currency: str, rates: RateTable, minor_unit: Decimal) -> list[Decimal]:
    """Return the figure that applies to `currency`; or, if it is converted, the nearest multiples of `minor_unit`."""
    if not (code := rates.select_limit_currency(currency, figures)):
        return []
    if code == currency:
        return [figures[code]]
    converted = EXACT_CONTEXT.divide(figures[code], rates.rates[currency])
    if converted >= MAX_AMOUNT:  # No readable amount reaches it.
        return []
    return [converted.quantize(minor_unit, rounding) for rounding in (ROUND_FLOOR, ROUND_CEILING)]


def _iter_intervals(points: list[Decimal], minor_unit: Decimal) -> Iterator[tuple[Boundary, Boundary | None, Decimal]]:
    """Yield the bounds and a sample of each of `points`, and of each gap that contains a multiple of `minor_unit`."""
    for point, next_point in zip_longest(points, points[1:]):
        yield Boundary(point, True), Boundary(point, True), point
        amount = point.quantize(minor_unit, ROUND_FLOOR) + minor_unit
        if next_point is None or amount < next_point:
            yield Boundary(point, False), None if next_point is None else Boundary(next_point, False), amount
