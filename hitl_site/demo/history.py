"""Four weeks of closed proposals, for the insights, the log and the exports."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from itertools import cycle
from random import Random

from django.utils import timezone

from approvals.models import State
from approvals.services.deadlines import process_deadlines
from approvals.services.rollback import roll_back_proposal
from hitl_site.demo.scenarios import DemoActors, Scenario

EMPLOYEES = ("wang.wu", "zhao.liu", "zhou.ba", "jane.doe", "john.roe", "erika.muster", "taro.yamada")
PURPOSES = ("a client dinner", "flights to Chengdu", "a training course", "hotel nights", "差旅住宿费", "展会物料")
SUPPLIERS = (
    "Sample Steel Ltd",
    "Placeholder Packaging",
    "Mock Turtle Catering",
    "Nowhere Freight",
    "Lorem Print Works",
    "Imaginary Cloud Co",
    "示例物流有限公司",
    "虚构办公用品有限公司",
)
REJECTION_COMMENTS = (
    "The invoice is made out to a person, not to the company.",
    "This was a private trip.",
    "缺少发票，请补交。",
)
# A fixed cycle, so that the insights are the same whichever weekday the demo starts on.
OUTCOME_CYCLE = "pass approve pass edit pass approve edit pass approve pass reject pass".split()  # noqa: SIM905


def generate_amount(rng: Random, minimum: int, maximum: int) -> Decimal:
    return Decimal(rng.randrange(minimum * 10, maximum * 10) * 10).scaleb(-2)


def iter_scenarios(actors: DemoActors) -> Iterator[tuple[datetime, Scenario]]:
    rng, outcomes = Random(7), cycle(OUTCOME_CYCLE)
    morning = timezone.localtime().replace(hour=9, minute=0, second=0)
    for days_ago in range(28, 1, -1):
        day = morning - timedelta(days=days_ago)
        for _ in range(rng.randint(4, 7) if day.weekday() < 5 else 1):
            yield day + timedelta(minutes=rng.uniform(0, 420)), _simulate_expense(actors, rng, next(outcomes))
        if day.weekday() < 5:
            yield day + timedelta(minutes=rng.uniform(0, 420)), _simulate_invoice(actors, rng)
    yield morning - timedelta(days=24), _simulate_paid_expense(actors, "li.si", "1860.00", "a client dinner")
    yield morning - timedelta(days=11), _simulate_paid_expense(actors, "li.si", "3240.00", "flights to Chengdu")
    yield morning - timedelta(days=19), _simulate_expiry(actors)
    yield morning - timedelta(days=15), _simulate_rollback(actors)
    yield morning - timedelta(days=9), _simulate_takeover(actors)


def _generate_delay(rng: Random) -> timedelta:
    return timedelta(minutes=min(rng.lognormvariate(3.4, 1.2), 420))


def _simulate_expense(actors: DemoActors, rng: Random, outcome: str) -> Scenario:
    amount = generate_amount(rng, 80, 4800) if outcome == "pass" else generate_amount(rng, 5100, 9500)
    proposal = actors.propose_expense(rng.choice(EMPLOYEES), amount, rng.choice(PURPOSES))
    if proposal.state == State.PENDING:
        yield _generate_delay(rng)
        manager = rng.choice(("mei", "max"))
        if outcome == "reject":
            actors.decide(manager, proposal, "reject", comment=rng.choice(REJECTION_COMMENTS))
            return
        if outcome == "edit":
            edited_arguments = {**proposal.arguments, "amount": f"{amount * 9 // 100 * 10}.00"}
            comment = "Capped at the rate in our handbook."
            actors.decide(manager, proposal, "edit", arguments=edited_arguments, comment=comment)
        else:
            actors.decide(manager, proposal)
        if len(proposal.steps) > 1:  # With the week's other claims it is a split of a large amount.
            yield _generate_delay(rng)
            actors.decide("omar", proposal)
    yield timedelta(minutes=0.05)
    actors.execute_proposal(proposal)


def _simulate_invoice(actors: DemoActors, rng: Random) -> Scenario:
    proposal = actors.propose_invoice(rng.choice(SUPPLIERS), generate_amount(rng, 3000, 130000))
    for controller in rng.sample(("omar", "noor"), proposal.steps[0].quorum):
        yield _generate_delay(rng)
        actors.decide(controller, proposal)
    yield timedelta(minutes=0.05)
    actors.execute_proposal(proposal)


def _simulate_paid_expense(actors: DemoActors, username: str, amount: str, purpose: str) -> Scenario:
    proposal = actors.propose_expense(username, amount, purpose)
    yield timedelta(minutes=0.05)
    actors.execute_proposal(proposal)


def _simulate_expiry(actors: DemoActors) -> Scenario:
    proposal = actors.propose_expense("sun.qi", "6400.00", "a standing desk")
    for _queue in ("managers", "controllers"):
        proposal.refresh_from_db(fields=["due_at"])
        assert proposal.due_at
        yield proposal.due_at - timezone.now() + timedelta(seconds=1)
        process_deadlines([proposal.id])


def _simulate_rollback(actors: DemoActors) -> Scenario:
    proposal = actors.propose_expense("sun.qi", "2150.00", "train tickets")
    actors.execute_proposal(proposal)
    yield timedelta(days=1)
    comment = "The railway refunded the tickets."
    compensation = roll_back_proposal(by=actors.users["max"], via="admin", proposal_id=proposal.id, comment=comment)
    yield timedelta(minutes=25)
    actors.execute_proposal(actors.decide("mei", compensation))


def _simulate_takeover(actors: DemoActors) -> Scenario:
    proposal = actors.propose_invoice("Nowhere Freight", "2980.00", "USD")
    yield timedelta(minutes=50)
    actors.decide("noor", proposal, "take_over", result="Paid at the bank's counter, slip 0417.")
