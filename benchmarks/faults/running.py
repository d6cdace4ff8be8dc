"""Start two web nodes, two job nodes, PostgreSQL, agents and reviewers, kill them at random, and check the result."""

import os
import random
import signal
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import chain, cycle, islice
from pathlib import Path

import psutil

from benchmarks.faults import plan
from benchmarks.faults.checks import DatabaseSnapshot, find_violations
from benchmarks.faults.ledger import Ledger
from benchmarks.postgres import PostgresServer
from sayso.testing.server import find_free_port

ROOT = Path(__file__).resolve().parents[2]
KILL_TARGETS = ("web node", "agent", "database", "job node", "web worker", "job worker")
STALL_TIMEOUT_SECONDS = 120


@dataclass
class FaultRunResult:
    seconds: float
    kills: Counter[str]
    unexpected_exits: Counter[str]  # Not caused by a kill: a node exits if it starts while the database is down.
    states: Counter[str]
    payment_count: int
    unknown_count: int
    server_error_count: int
    violations: dict[str, list[str]]
    is_log_verified: bool
    verifier_output: str

    @property
    def passed(self) -> bool:
        return self.is_log_verified and not any(self.violations.values())


class SupervisedProcess:
    """A process that `Cluster.wait_until` restarts whenever it exits, as a service manager would."""

    def __init__(self, log_path: Path, environment: dict[str, str], *arguments: object) -> None:
        self.log_path, self.environment = log_path, environment
        self.command = [sys.executable, "-m", *map(str, arguments)]
        self.start()

    def start(self) -> None:
        with self.log_path.open("ab") as log_file:
            self.child = subprocess.Popen(
                self.command, cwd=ROOT, env=self.environment, stdout=log_file, stderr=log_file, start_new_session=True
            )

    def list_workers(self) -> list[psutil.Process]:
        return psutil.Process(self.child.pid).children() if self.child.poll() is None else []

    def kill(self) -> bool:
        """Kill the process group. Return False if the process was not running."""
        if is_running := self.child.poll() is None:
            os.killpg(self.child.pid, signal.SIGKILL)
            self.child.wait()
        return is_running


class Cluster:
    def __init__(self, output_directory: Path, database: PostgresServer, seed: int, proposal_count: int) -> None:
        self.output_directory, self.database, self.seed = output_directory, database, seed
        self.rng, self.claims = random.Random(seed), plan.generate_claims(seed, proposal_count)
        self.ledger = Ledger(output_directory / "ledger.sqlite3")
        self.port = find_free_port()
        self.unexpected_exits: Counter[str] = Counter()
        self.processes: dict[str, list[SupervisedProcess]] = {"web": [], "job": [], "agent": [], "other": []}
        self.environment = {
            **{name: value for name, value in os.environ.items() if not name.startswith("SAYSO_")},
            "SAYSO_DATA_DIR": str(output_directory / "data"),
            "SAYSO_DATABASE_URL": database.url,
            "SAYSO_URL": f"http://127.0.0.1:{self.port}",
        }

    def run_command(self, *arguments: object, check: bool = True) -> subprocess.CompletedProcess[str]:
        command = [sys.executable, "-m", "sayso", *map(str, arguments)]
        result = subprocess.run(command, env=self.environment, capture_output=True, text=True)
        if check and result.returncode:
            raise RuntimeError(f"sayso {arguments[0]} failed: {result.stderr}")
        return result

    def spawn_process(self, role: str, name: str, *arguments: object, **environment: str) -> None:
        log_path = self.output_directory / f"{name}.log"
        self.processes[role].append(SupervisedProcess(log_path, self.environment | environment, *arguments))

    def start(self) -> None:
        web_ports = [find_free_port(), find_free_port()]
        for index, port in enumerate(web_ports):  # The database is empty, so the nodes race to migrate it.
            self.spawn_process("web", f"web-{index}", "hitl_site", "serve", "--no-jobs", "--port", port)
            self.spawn_process("job", f"jobs-{index}", "hitl_site", "jobs")
        self.spawn_process("other", "balancer", "benchmarks.faults.balancer", self.port, *web_ports)
        (setup_path := self.output_directory / "setup.yaml").write_text(plan.SETUP_YAML)
        self.run_command("apply", setup_path)
        keys = {name: self.run_command("key", "--agent", name).stdout.strip() for name in plan.AGENTS}
        keys |= {name: self.run_command("key", "--user", name).stdout.strip() for name in plan.QUEUE_BY_REVIEWER}
        arguments = self.output_directory / "ledger.sqlite3", self.seed, len(self.claims)
        for name, key in keys.items():
            role, replicas = ("agent", [f"{name}-1", f"{name}-2"]) if name in plan.AGENTS else ("other", [name])
            for replica in replicas:
                self.spawn_process(role, replica, "benchmarks.faults.actors", replica, *arguments, SAYSO_KEY=key)

    def stop(self) -> None:
        for process in chain(*self.processes.values()):
            process.kill()

    def wait_until(self, condition: Callable[[], bool]) -> bool:
        """Poll `condition`, restarting exited processes. Return False if no claim ends for STALL_TIMEOUT_SECONDS."""
        previous_count, progressed_at = -1, 0.0
        while not condition():
            if (ended_count := self.ledger.count_keys("ended")) != previous_count:
                previous_count, progressed_at = ended_count, time.monotonic()
            if time.monotonic() - progressed_at > STALL_TIMEOUT_SECONDS:
                return False
            for process in chain(*self.processes.values()):
                if process.child.poll() is not None:
                    if process.child.returncode != -signal.SIGKILL:
                        self.unexpected_exits[process.log_path.stem] += 1
                    process.start()
            time.sleep(0.1)
        return True

    def wait_for_ended_claims(self, min_count: float) -> bool:
        return self.wait_until(lambda: self.ledger.count_keys("ended") >= min_count)

    def kill_target(self, target: str) -> bool:
        """Kill a random process of the kind `target`. Return False if the chosen process is not running."""
        if target == "database":
            self.database.kill()
            self.database.start()
            return True
        process = self.rng.choice(self.processes[target.split()[0]])
        if target == "agent":
            return process.kill()
        if not (workers := process.list_workers()):
            return False
        if target.endswith("node"):
            return process.kill()
        with suppress(psutil.NoSuchProcess):
            self.rng.choice(workers).kill()
            return True
        return False

    def inject_faults(self, kill_count: int, report: Callable[[str], object]) -> Counter[str]:
        """Spread `kill_count` kills over the first 90% of the claims, so that each interrupts work in progress."""
        targets = list(islice(cycle(KILL_TARGETS), kill_count))
        self.rng.shuffle(targets)
        kills_by_target: Counter[str] = Counter()
        for kill_number, target in enumerate(targets, 1):
            if not self.wait_for_ended_claims(0.9 * len(self.claims) * kill_number / (kill_count + 1)):
                break
            if self.wait_until(partial(self.kill_target, target)):
                kills_by_target[target] += 1
                report(f"kill {kill_number}: {target}, with {self.ledger.count_keys('ended'):,} proposals closed")
        return kills_by_target

    def is_outbox_drained(self) -> bool:
        time.sleep(1)
        return not DatabaseSnapshot.from_database(self.database.url).pending_resumption_keys


def run_fault_injection(
    *, output_directory: Path, seed: int, proposals: int, kills: int, report: Callable[[str], object] = print
) -> FaultRunResult:
    with PostgresServer() as database:
        cluster = Cluster(output_directory, database, seed, proposals)
        try:
            cluster.start()
            started_at = time.monotonic()
            kills_by_target = cluster.inject_faults(kills, report)
            if cluster.wait_for_ended_claims(proposals):
                cluster.wait_until(cluster.is_outbox_drained)
            seconds = time.monotonic() - started_at
        finally:
            cluster.stop()
        cluster.run_command("export", "evidence.zip", "--output", output_directory / "evidence.zip")
        public_key = cluster.run_command("signing_key").stdout.strip()
        verification = cluster.run_command(
            "verify", output_directory / "evidence.zip", "--public-key", public_key, check=False
        )
        snapshot, lines = DatabaseSnapshot.from_database(database.url), cluster.ledger.read_lines()
    return FaultRunResult(
        seconds=seconds,
        kills=kills_by_target,
        unexpected_exits=cluster.unexpected_exits,
        states=Counter(snapshot.states.values()),
        payment_count=sum(line.kind == "paid" for line in lines),
        unknown_count=sum(name == "proposal.unknown" for _, name in snapshot.events),
        server_error_count=sum(path.read_text().count('"status": 500') for path in output_directory.glob("web-*.log")),
        violations=find_violations(cluster.claims, lines, snapshot),
        is_log_verified=verification.returncode == 0,
        verifier_output=(verification.stdout + verification.stderr).strip(),
    )
