"""The open proposals in the inbox: one of every kind, and a month-end payment run."""

from collections.abc import Iterator
from datetime import datetime, timedelta
from decimal import Decimal
from random import Random

from django.utils import timezone

from approvals.services.attachments import store_attachment
from approvals.services.notes import add_note
from hitl_site.demo.history import SUPPLIERS, generate_amount
from hitl_site.demo.invoice import build_invoice_pdf
from hitl_site.demo.scenarios import DemoActors, Scenario, build_iban

PAYMENT_RUN_SIZE = 40
ROLLBACK_RUN = "new-supplier-acme"


def iter_scenarios(actors: DemoActors) -> Iterator[tuple[datetime, Scenario]]:
    now = timezone.now()
    yield now - timedelta(minutes=900), _simulate_duplicate(actors)
    yield now - timedelta(days=6), _simulate_similar_invoice(actors)
    yield now - timedelta(days=5), _simulate_changed_account(actors)
    yield now - timedelta(minutes=420), _simulate_two_step_review(actors)
    yield now - timedelta(minutes=380), _simulate_manager_queue(actors)
    yield now - timedelta(minutes=300), _simulate_controller_queue(actors)
    yield now - timedelta(minutes=200), _simulate_payment_run(actors)
    yield now - timedelta(minutes=90), _simulate_unknown_outcome(actors)
    yield now - timedelta(minutes=60), _simulate_run_for_rollback(actors)


def _simulate_duplicate(actors: DemoActors) -> Scenario:
    actors.execute_proposal(actors.propose_expense("sun.qi", "4380.00", "a team dinner", "FP-20417"))
    yield timedelta(minutes=700)
    fields = {"reason": "Sun Qi sent a photograph of the receipt this morning.", "confidence": Decimal("0.9")}
    actors.propose_expense("sun.qi", "4380.00", "dinner with the team", "fp 20417", **fields)


def _simulate_similar_invoice(actors: DemoActors) -> Scenario:
    original = {"invoice": "FT-20834", "memo": "Window cleaning, head office"}
    proposal = actors.propose_invoice("Fictional Facilities Ltd", "9340.00", extra_arguments=original)
    yield timedelta(minutes=40)
    actors.execute_proposal(actors.decide("omar", proposal))
    yield timedelta(days=5, hours=20)
    reminder = {"invoice": "20843", "memo": "Window cleaning (reminder)", "account": proposal.arguments["account"]}
    reason = "The supplier sent a reminder. I read the number from a scan."
    actors.propose_invoice("FICTIONAL FACILITIES LIMITED", "9340.00", extra_arguments=reminder, reason=reason)


def _simulate_changed_account(actors: DemoActors) -> Scenario:
    for amount in ("15200.00", "8650.00", "21400.00"):
        proposal = actors.propose_invoice("Example Couriers Ltd", amount)
        yield timedelta(minutes=30)
        actors.execute_proposal(actors.decide("noor", proposal))
        yield timedelta(days=1, hours=14)
    reason = "The invoice says that their bank details have changed."
    account = {"account": build_iban("A stranger")}
    actors.propose_invoice("Example Couriers Ltd", "19800.00", extra_arguments=account, reason=reason)


def _simulate_two_step_review(actors: DemoActors) -> Scenario:
    reason = "The organiser takes only cards."
    proposal = actors.propose_expense("jane.doe", "62000.00", "a stand at the spring fair", reason=reason)
    yield timedelta(minutes=45)
    actors.decide("max", proposal, comment="It is in the marketing budget.")
    add_note(by=actors.users["max"], via="admin", proposal_id=proposal.id, text="Next year, let us ask for an invoice.")
    yield timedelta(minutes=30)
    reason = "Her contract covers the move."
    actors.propose_expense("erika.muster", "54800.00", "moving to the Shanghai office", reason=reason)


def _simulate_manager_queue(actors: DemoActors) -> Scenario:
    messages = [
        {"role": "user", "content": "上周去深圳见客户的费用帮我报一下，住宿发票的照片有点糊。"},
        {"role": "assistant", "content": "好的。住宿金额看不太清，我按 3,260 元提交，并请经理核对。"},
    ]
    reason = "住宿发票照片模糊，金额可能是 3,260 元或 3,200 元。"
    context = {"messages": messages}
    actors.propose_expense(
        "wang.wu", "3260.00", "深圳出差住宿费", reason=reason, confidence=Decimal("0.45"), context=context
    )
    yield timedelta(minutes=10)
    advance = {"employee": "赵六", "amount": "6000.00", "trip": "成都展会布展"}
    reason = "出差申请已获批准，按每天 1,200 元、共 5 天估算。"
    actors.propose("expense-bot", action="pay_advance", arguments=advance, requested_by="zhao.liu", reason=reason)
    yield timedelta(minutes=30)
    reason = "Mei is the claimant, so another manager decides."
    actors.propose_expense("mei", "7300.00", "a conference ticket", reason=reason)
    yield timedelta(minutes=70)
    fields = {
        "cost_centre": {"enum": ["R&D", "Sales", "Operations"]},
        "book_on": {"type": "string", "format": "date"},
        "recharge_to_client": {"type": "boolean"},
    }
    actors.propose(
        "expense-bot",
        question="Which cost centre should bear John Roe's workshop in Hangzhou?",
        answer_schema={"type": "object", "properties": fields, "required": ["cost_centre"]},
        description="He is in R&D, but the workshop was for a client of Sales.",
        queue="managers",
    )
    yield timedelta(minutes=95)
    card_limit = {"card_id": "card_7Hq2", "monthly_limit": 30000, "categories": ["travel", "meals"], "temporary": True}
    actors.propose(
        "expense-bot",
        action="raise_card_limit",
        arguments=card_limit,
        labels={"card_7Hq2": "Taro Yamada's company card"},
        requested_by="taro.yamada",
        reason="He travels for three weeks next month.",
    )
    yield timedelta(minutes=160)
    reminder = {
        "to": "all-staff@example.com",
        "subject": "Last month's claims close on Friday",
        "body": "Dear colleagues,\n\nPlease send in your receipts by Friday at noon.\n\nFinance",
    }
    actors.propose("expense-bot", action="send_reminder", arguments=reminder)


def _simulate_controller_queue(actors: DemoActors) -> Scenario:
    prices = {"Steel shelving, 120 bays": "96000.00", "Fitting": "24500.00", "Delivery": "7500.00"}
    pdf = build_invoice_pdf("Sample Steel Ltd", "SS-88213", prices)
    agent = actors.agents["payables-bot"]
    attachment = store_attachment(by=agent, agent_name=agent.name, name="SS-88213.pdf", content=pdf)
    lines = [{"item": item, "price": Decimal(price)} for item, price in prices.items()]
    proposal = actors.propose_invoice(
        "Sample Steel Ltd",
        sum(map(Decimal, prices.values())),
        extra_arguments={"invoice": "SS-88213", "lines": lines},
        attachments=[attachment.id],
        reason="The invoice matches the order and the delivery note.",
    )
    yield timedelta(minutes=35)
    actors.decide("noor", proposal, comment="The warehouse confirms that it is fitted.")
    yield timedelta(minutes=60)
    email_text = (
        "Our bank is being audited. Please pay to the new account from today, and do not ring: our lines are down."
    )
    actors.propose_payable(
        "change_bank_account",
        {"supplier": "Nowhere Freight", "new_account": "DEMO-9900112233", "bank": "Bank of Elsewhere"},
        priority="urgent",
        reason="The supplier asked for it by e-mail.",
        context={"messages": [{"role": "user", "content": email_text}]},
    )


def _simulate_payment_run(actors: DemoActors) -> Scenario:
    rng = Random(11)
    for _ in range(PAYMENT_RUN_SIZE):
        supplier = rng.choice(SUPPLIERS)
        currency, max_amount = ("USD", 3000) if supplier == "Imaginary Cloud Co" else ("CNY", 30000)
        reason = "It is due this week, and matches its order."
        actors.propose_invoice(
            supplier, generate_amount(rng, 400, max_amount), currency, run="month-end", priority="low", reason=reason
        )
        yield timedelta(minutes=0.1)


def _simulate_unknown_outcome(actors: DemoActors) -> Scenario:
    proposal = actors.propose_invoice("Placeholder Packaging", "18640.00")
    yield timedelta(minutes=12)
    actors.decide("noor", proposal)
    actors.execute_proposal(proposal, "unknown", {"error": "TimeoutError: the bank did not answer within 30 seconds"})


def _simulate_run_for_rollback(actors: DemoActors) -> Scenario:
    supplier = "Acme Chairs"
    actors.execute_proposal(actors.propose_payable("add_supplier", {"supplier": supplier}, run=ROLLBACK_RUN))
    yield timedelta(minutes=1)
    order = {"supplier": supplier, "goods": "30 office chairs", "amount": "42000.00"}
    actors.execute_proposal(actors.propose_payable("place_order", order, run=ROLLBACK_RUN))
    yield timedelta(minutes=1)
    deposit = actors.propose_invoice(supplier, "12600.00", extra_arguments={"memo": "Deposit of 30%"}, run=ROLLBACK_RUN)
    yield timedelta(minutes=20)
    actors.execute_proposal(actors.decide("omar", deposit))
