"""The live agents. They call the server through the SDK, like any other agent, and move no real money."""

import asyncio
from decimal import Decimal
from functools import partial

from approvals.formatting import format_money, format_single_line
from hitl_site.demo.invoice import build_invoice_pdf
from hitl_site.demo.scenarios import build_reference
from sayso import AsyncClient, Outcome, Tool, Worker, human, proposal_id

SIMULATED_ACTIONS = {
    "expense-bot": ("pay_expense", "reclaim_expense", "pay_advance", "raise_card_limit", "send_reminder"),
    "payables-bot": ("pay_invoice", "request_refund", "change_bank_account", "block_supplier", "cancel_order"),
}


def print_agent_line(agent: str, text: str) -> None:
    print(f"{agent:>12} | {text}", flush=True)


def pay_expense(employee: str, amount: Decimal, currency: str, invoice: str, purpose: str) -> dict[str, str]:
    """Transfer money to an employee."""
    print_agent_line("bank", f"Paid {format_money(amount, currency)} to {format_single_line(employee)}.")
    return {"reference": build_reference(proposal_id())}


async def run_expense_agent(client: AsyncClient) -> None:
    print_agent_line("expense-bot", "EXP-001: Zhang San claims CNY 1,200.00.")
    expense = {"employee": "Zhang San", "amount": "1200.00", "currency": "CNY", "invoice": "FP-30112"}
    arguments = {**expense, "purpose": "taxis"}
    outcome = await human(pay_expense, arguments, key="EXP-001", requested_by="zhang.san", client=client)
    report_outcome("expense-bot", None, outcome)

    print_agent_line("expense-bot", "EXP-002: Li Si claims CNY 8,500.00, which is over the limit of CNY 5,000.00.")
    expense = {"employee": "Li Si", "amount": "8500.00", "currency": "CNY", "invoice": "FP-30113"}
    prices = {"Return flight to Shenzhen": "3700.00", "Hotel, 6 nights": "4800.00"}
    attachment = await client.upload("FP-30113.pdf", build_invoice_pdf("Example Travel", "FP-30113", prices))
    outcome = await human(
        pay_expense,
        {**expense, "purpose": "a client visit"},
        key="EXP-002",
        requested_by="li.si",
        priority="high",
        reason="The invoice matches the booked trip. The hotel is CNY 500 above the handbook's rate for six nights.",
        confidence=0.86,
        attachments=[attachment],
        client=client,
    )
    report_outcome("expense-bot", None, outcome)


def report_outcome(agent: str, _checkpoint: None, outcome: Outcome[object]) -> None:
    summary, message = format_single_line(outcome.proposal["summary"], 200), format_single_line(outcome.message, 400)
    print_agent_line(agent, f"{summary}: {outcome.state}. {message}")


def simulate_action(_arguments: dict[str, object]) -> dict[str, str]:
    return {"reference": build_reference(proposal_id())}


async def run_agents(url: str, api_keys: dict[str, str]) -> None:
    """Run the expense agent, and execute every other approved proposal, until the process exits."""
    async with asyncio.TaskGroup() as tasks:
        for agent, actions in SIMULATED_ACTIONS.items():
            tools = [Tool(action, simulate_action) for action in actions]
            worker = Worker(tools, client=AsyncClient(url, api_keys[agent]))
            worker.resumes(None)(partial(report_outcome, agent))
            tasks.create_task(worker.serve())
        tasks.create_task(run_expense_agent(AsyncClient(url, api_keys["expense-bot"])))
