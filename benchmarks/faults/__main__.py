import argparse
import shutil
import signal
import sys
import tempfile
from collections import Counter
from functools import partial
from pathlib import Path

from benchmarks import faults
from benchmarks.faults.running import run_fault_injection


def format_counts(counts: Counter[str]) -> str:
    breakdown = ", ".join(f"{name} {count:,}" for name, count in counts.most_common())
    return f"{counts.total():,} ({breakdown})" if breakdown else "0"


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.faults", description=faults.__doc__)
    parser.add_argument("--proposals", type=int, default=10_000)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=1, help="determines the claims and the order of the kills")
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    options, output_directory = parser.parse_args(), Path(tempfile.mkdtemp(prefix="sayso-faults-"))
    result = run_fault_injection(
        output_directory=output_directory, report=partial(print, file=sys.stderr), **vars(options)
    )
    rows = {
        "seconds": f"{result.seconds:,.0f}",
        "proposals": format_counts(result.states),
        "kills": format_counts(result.kills),
        "other restarts": format_counts(result.unexpected_exits),
        "payments": f"{result.payment_count:,}",
        "unknown, then settled": f"{result.unknown_count:,}",
        "responses with status 500": f"{result.server_error_count:,}",
        **{name: " ".join([str(len(keys)), *keys[:5]]) for name, keys in result.violations.items()},
    }
    print(*(f"{name:36}{value}" for name, value in rows.items()), result.verifier_output, sep="\n")
    if result.passed and not result.server_error_count:
        shutil.rmtree(output_directory)
    else:
        print(f"The ledger and the logs are in {output_directory}.")
    print("Passed." if result.passed else "FAILED.")
    return not result.passed


if __name__ == "__main__":
    sys.exit(main())
