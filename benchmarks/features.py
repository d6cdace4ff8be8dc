"""The latency of every feature through each interface, at the typical input size and at ten times that size."""

import asyncio
import json
import statistics
import time
import uuid
from collections.abc import Awaitable, Callable
from functools import partial

from ruamel.yaml import YAML

from benchmarks.postgres import PostgresServer
from benchmarks.products import LINE_COUNT, SETUP_PATH, JsonObject, Sayso, build_expense, build_proposal, start_sayso
from benchmarks.reporting import Operation, measure_duration_ms, print_columns, print_heading
from sayso import AsyncClient, human


def build_setup(scale: int) -> JsonObject:
    """Extend the base configuration, per unit of `scale`, by 50 users, 5 queues, 10 actions and 10 payment rules."""
    setup = YAML(typ="safe").load(SETUP_PATH)
    queue_names = [f"queue-{n}" for n in range(5 * scale)]
    setup["users"] += [{"username": f"user-{n}", "groups": ["managers"]} for n in range(50 * scale)]
    setup["queues"] += [{"name": name, "deciders": ["managers"]} for name in queue_names]
    payment_action = setup["actions"][0]
    rules = [
        {"name": f"rule {n}", "when": [{"field": "arguments.purpose", "op": "==", "value": f"{n}"}], "then": "deny"}
        for n in range(10 * scale)
    ]
    setup["actions"] += [
        {**payment_action, "name": f"action_{n}", "queue": queue_names[n % len(queue_names)], "rules": rules[:10]}
        for n in range(10 * scale)
    ]
    payment_action["rules"] += rules[len(payment_action["rules"]) :]
    return setup


class Scenarios:
    """Each `prepare_*` method does the untimed setup of one sample and returns the operation to time."""

    def __init__(self, sayso: Sayso, scale: int) -> None:
        self.sayso, self.scale, self.batch_size, self.data_directory = sayso, scale, 50 * scale, sayso.server.data_dir
        self.call_as_agent = partial(sayso.call_api, sayso.agent_key)
        self.call_as_user = partial(sayso.call_api, sayso.user_key)
        self.context = {"messages": [{"role": "user", "content": "Pay this claim. " * 60}] * 20 * scale}

    def get_preparers(self) -> dict[str, Callable[[], Awaitable[Operation]]]:
        return {
            "API: propose": self.prepare_proposal,
            "API: approve": self.prepare_approval,
            "API: edit": self.prepare_edit,
            "API: claim and receipt": self.prepare_claim_and_receipt,
            "API: list": partial(self.prepare_call, self.call_as_user, "/api/v1/proposals"),
            "API: propose a batch": partial(self.prepare_call, self.sayso.propose_batch, self.batch_size),
            "API: decide a batch": self.prepare_batch_approval,
            "API: cancel a run": partial(self.prepare_run_request, "cancel", executed=False),
            "API: roll back a run": partial(self.prepare_run_request, "rollback", executed=True),
            "SDK: upload": self.prepare_upload,
            "SDK: allowed call": self.prepare_allowed_call,
            "Admin: inbox": partial(self.prepare_page, "mei", ""),
            "Admin: card": partial(self.prepare_page, "mei", "proposals/{id}/"),
            "Admin: edit form": partial(self.prepare_page, "mei", "proposals/{id}/edit/"),
            "Admin: approve": partial(self.prepare_page, "mei", "proposals/{id}/", type="approve", revision="1"),
            "Admin: confirm a batch": self.prepare_batch_page,
            "Admin: run": self.prepare_run_page,
            "Admin: policy": partial(self.prepare_page, "pat", "policy/"),
            "Admin: action": partial(self.prepare_page, "pat", "policy/actions/pay_expense/"),
            "Admin: people": partial(self.prepare_page, "pat", "people/"),
            "Admin: audit list": partial(self.prepare_page, "ada", "audit/"),
            "Admin: story": partial(self.prepare_page, "ada", "audit/proposals/{id}/"),
            "Admin: insights": partial(self.prepare_page, "ada", "insights/"),
            "Command: apply": self.prepare_apply_command,
            "Command: dump": partial(self.prepare_call, self.run_command, "dump"),
            "Command: export workbook": partial(self.prepare_call, self.export_file, "proposals.xlsx"),
            "Command: verify": self.prepare_verify_command,
        }

    async def create_proposal(self) -> JsonObject:
        return await (await self.prepare_proposal())()

    async def create_run(self, *, executed: bool) -> tuple[str, str]:
        """Return the name of a new run and the id of its first proposal."""
        proposal_ids = await self.sayso.propose_batch(10 * self.scale, run=(run_name := uuid.uuid4().hex))
        for proposal_id in proposal_ids if executed else ():
            await self.sayso.approve(proposal_id)
            await self.sayso.claim_and_report(proposal_id)
        return run_name, proposal_ids[0]

    async def run_command(self, *arguments: str) -> None:
        await asyncio.to_thread(self.sayso.server.command, *arguments)

    async def export_file(self, export_name: str) -> str:
        output_path = f"{self.data_directory}/{uuid.uuid4()}-{export_name}"
        await self.run_command("export", export_name, "--output", output_path)
        return output_path

    async def prepare_call(self, function: Callable[..., Awaitable[object]], *arguments: object) -> Operation:
        return partial(function, *arguments)

    async def prepare_proposal(self) -> Operation:
        proposal = build_proposal(LINE_COUNT * self.scale, context=self.context)
        return partial(self.call_as_agent, "/api/v1/proposals", proposal)

    async def prepare_approval(self) -> Operation:
        return partial(self.sayso.approve, (await self.create_proposal())["id"])

    async def prepare_edit(self) -> Operation:
        proposal = await self.create_proposal()
        edit = {"type": "edit", "revision": 1, "arguments": {**proposal["arguments"], "amount": "5000.50"}}
        return partial(self.call_as_user, f"/api/v1/proposals/{proposal['id']}/decisions", edit)

    async def prepare_claim_and_receipt(self) -> Operation:
        await self.sayso.approve(proposal_id := (await self.create_proposal())["id"])
        return partial(self.sayso.claim_and_report, proposal_id)

    async def prepare_batch_approval(self) -> Operation:
        return partial(self.sayso.approve_batch, await self.sayso.propose_batch(self.batch_size))

    async def prepare_run_request(self, endpoint: str, *, executed: bool) -> Operation:
        run_name, _ = await self.create_run(executed=executed)
        return partial(self.call_as_agent, f"/api/v1/runs/{run_name}/{endpoint}", {})

    async def prepare_upload(self) -> Operation:
        content = uuid.uuid4().bytes * 12_500 * self.scale
        return partial(AsyncClient(self.sayso.url, self.sayso.agent_key).upload, "invoice.bin", content)

    async def prepare_allowed_call(self) -> Operation:
        def pay_expense(**arguments: object) -> str:
            return "paid"

        # A new employee, because an existing one's total may require a review, which would block forever.
        expense = {**build_expense(LINE_COUNT * self.scale), "amount": "10", "employee": uuid.uuid4().hex}
        client = AsyncClient(self.sayso.url, self.sayso.agent_key)
        return partial(human, pay_expense, expense, client=client, key=uuid.uuid4().hex, context=self.context)

    async def prepare_page(self, username: str, path: str, **form: str) -> Operation:
        """Replace `{id}` in `path` with the id of a new pending proposal. A non-empty `form` is sent by POST."""
        if "{id}" in path:
            path = path.format(id=(await self.create_proposal())["id"])
        return partial(self.sayso.request_page, username, path, list(form.items()) or None)

    async def prepare_batch_page(self) -> Operation:
        selection = [("picked", proposal_id) for proposal_id in await self.sayso.propose_batch(self.batch_size)]
        return partial(self.sayso.request_page, "mei", "batch/", [("type", "approve"), *selection])

    async def prepare_run_page(self) -> Operation:
        _, proposal_id = await self.create_run(executed=True)
        return partial(self.sayso.request_page, "mei", f"proposals/{proposal_id}/run/")

    async def prepare_apply_command(self) -> Operation:
        (setup_path := self.data_directory / "scaled-setup.json").write_text(json.dumps(build_setup(self.scale)))
        return partial(self.run_command, "apply", str(setup_path))

    async def prepare_verify_command(self) -> Operation:
        return partial(self.run_command, "verify", await self.export_file("evidence.zip"))


async def measure_features(database_url: str, scale: int, max_samples: int = 11) -> dict[str, float]:
    """Return each scenario's median in milliseconds. Sampling stops after 3 seconds, once there are 3 samples."""
    medians = {}
    async with start_sayso(database_url) as sayso:
        sayso.server.apply(build_setup(scale))
        sayso.log_in("mei", "pat", "ada")
        for label, prepare in Scenarios(sayso, scale).get_preparers().items():
            durations, deadline = [], time.monotonic() + 3
            while len(durations) < max_samples and (len(durations) < 3 or time.monotonic() < deadline):
                durations.append(await measure_duration_ms(await prepare()))
            medians[label] = statistics.median(durations)
    return medians


async def run_benchmark(*, quick: bool) -> None:
    if quick:
        columns = [await measure_features("", 1, max_samples=1)]
    else:
        with PostgresServer() as postgres:
            columns = [await measure_features("", scale) for scale in (1, 10)]
            columns += [await measure_features(postgres.create_database(f"scale_{scale}"), scale) for scale in (1, 10)]
    print_heading("Milliseconds", "SQLite", "ten times", "PostgreSQL", "ten times")
    print_columns(columns)
