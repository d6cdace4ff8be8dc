"""Benchmark Sayso, against its closest rival where comparable. Each part starts and removes its own PostgreSQL."""

import argparse
import asyncio
import os
import platform
import signal
import tempfile
from pathlib import Path

import psutil

from benchmarks import cycles, features, flags, jobs, ledgers, organisation, scale, sealing, waiters
from benchmarks.products import install_rival

PARTS = {
    "cycles": cycles,
    "waiters": waiters,
    "jobs": jobs,
    "sealing": sealing,
    "features": features,
    "scale": scale,
    "flags": flags,
    "ledgers": ledgers,
    "organisation": organisation,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)} (default: all)")
    parser.add_argument("--quick", action="store_true", help="run a smoke test; its results are not meaningful")
    parser.add_argument("--rival", type=Path, metavar="DIRECTORY", help="keep the rival's virtual environment here")
    options = parser.parse_args()
    if unknown_parts := set(options.parts) - set(PARTS):
        parser.error(f"unknown part: {unknown_parts.pop()}")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    memory_gib = psutil.virtual_memory().total / 2**30
    print(f"{os.cpu_count()} cores, {memory_gib:.0f} GiB, {platform.machine()}, Python {platform.python_version()}")
    with tempfile.TemporaryDirectory() as temporary_directory:
        rival_directory = (options.rival or Path(temporary_directory)).resolve()
        for part in options.parts or PARTS:
            arguments = [install_rival(rival_directory)] if part in ("cycles", "scale") else []
            if coroutine := PARTS[part].run_benchmark(*arguments, quick=options.quick):  # `jobs` is synchronous.
                asyncio.run(coroutine)


if __name__ == "__main__":
    main()
