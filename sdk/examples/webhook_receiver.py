"""Runs approved payments when Sayso calls. Needs SAYSO_WEBHOOK_SECRET; the argument is the port."""

import sys
from decimal import Decimal

from aiohttp import web

from sayso import InvalidSignature, Worker

worker = Worker()


@worker.tool
async def pay_expense(employee: str, amount: Decimal, currency: str) -> str:
    print(f"BANK: paid {currency} {amount} to {employee}")
    return "transferred"


async def receive(request: web.Request) -> web.Response:
    try:
        await worker.receive_async(await request.read(), request.headers)
    except InvalidSignature:
        return web.Response(status=401)
    return web.Response(status=204)


if __name__ == "__main__":
    app = web.Application(client_max_size=2**25)  # A webhook carries the checkpoint.
    app.router.add_post("/sayso", receive)
    web.run_app(app, host="127.0.0.1", port=int(sys.argv[1]))
