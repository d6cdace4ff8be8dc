"""Measure the SDK's overhead against a temporary server: `python -I tests/measure.py`, from sdk/."""

import asyncio
import logging
import resource
import statistics
import subprocess
import sys
import tempfile
import threading
import time
from os import environ
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parent))

from conftest import SETUP
from frameworks import FRAMEWORK_NAMES, load_framework

from sayso import human, human_sync
from sayso.testing import Server

TURN_COUNT, ROUND_COUNT, WAITER_COUNT = 5, 20, 1000


def measure_import_time():
    code = "import time; began = time.perf_counter(); import sayso; print(time.perf_counter() - began)"
    durations = [float(subprocess.check_output([sys.executable, "-I", "-c", code])) for _ in range(9)]
    print(f"import sayso: {statistics.median(durations) * 1000:.0f} ms")


def measure_per_call(run):
    """Return the median wall time and CPU time of one call, in milliseconds."""
    samples = []
    for _ in range(ROUND_COUNT + 1):
        wall, cpu = time.perf_counter(), time.process_time()
        run()
        samples.append((time.perf_counter() - wall, time.process_time() - cpu))
    return [statistics.median(column) * 1000 / TURN_COUNT for column in zip(*samples[1:], strict=True)]


def measure_overheads():
    def allowed() -> None:
        pass

    keys = iter(range(10**6))
    wall, cpu = measure_per_call(lambda: [human_sync(allowed, key=f"k{next(keys)}") for _ in range(TURN_COUNT)])
    print(f"human_sync: {wall:.1f} ms a call, {cpu:.1f} ms of it the agent's CPU")
    script = [[("allowed", {"order": "A-17", "amount": 1})]] * TURN_COUNT
    for name in FRAMEWORK_NAMES:
        framework = load_framework(name)
        agents = framework.create_agent(*script), framework.create_agent(*script, gated=False)
        (wall, cpu), (bare_wall, bare_cpu) = (
            measure_per_call(lambda a=agent, f=framework: f.run(a)) for agent in agents
        )
        print(f"{name}: adds {wall - bare_wall:.1f} ms a call, {cpu - bare_cpu:.1f} ms of it the agent's CPU")


async def measure_waiters(reviewer):
    async def echo_number(number: int) -> int:
        return number

    tasks = [
        asyncio.create_task(human(echo_number, {"number": n}, key=f"w{n}", run="waiters")) for n in range(WAITER_COUNT)
    ]
    while len(pending := list(reviewer.pending(run="waiters"))) < WAITER_COUNT:
        await asyncio.sleep(2)
    print(f"{WAITER_COUNT} waiters: {threading.active_count()} threads")
    for start in range(0, WAITER_COUNT, 250):
        batch = [{"proposal": item["id"], "type": "approve", "revision": 1} for item in pending[start : start + 250]]
        await asyncio.to_thread(reviewer.client.decide_batch, batch)
    assert [outcome.result for outcome in await asyncio.gather(*tasks)] == list(range(WAITER_COUNT))


if __name__ == "__main__":
    logging.getLogger("sayso").setLevel(logging.ERROR)
    resource.setrlimit(resource.RLIMIT_NOFILE, (4096, resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
    measure_import_time()
    with tempfile.TemporaryDirectory() as data_directory:
        server = Server(Path(data_directory))
        server.apply(SETUP)
        environ.update(SAYSO_URL=server.url, SAYSO_KEY=server.key("agent", "bot"))
        server.start()
        try:
            asyncio.run(measure_waiters(server.person("mei")))
            measure_overheads()
        finally:
            server.stop()
