"""Timing of a single operation, and unbuffered output of result tables."""

import time
from collections.abc import Awaitable, Callable

Operation = Callable[[], Awaitable[object]]


async def measure_duration_ms(operation: Operation) -> float:
    started_at = time.perf_counter()
    await operation()
    return (time.perf_counter() - started_at) * 1000


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title:<56}" + "".join(f"{column:>14}" for column in columns), flush=True)


def print_row(label: str, *values: float) -> None:
    print(f"  {label:<54}" + "".join(f"{value:14,.{0 if value >= 1000 else 2}f}" for value in values), flush=True)


def print_ratio(label: str, numerator: float, denominator: float) -> None:
    print_row(label, numerator, denominator, numerator / denominator)


def print_columns(columns: list[dict[str, float]]) -> None:
    """Print one row per label. Each of `columns` maps the same labels to its values."""
    for label in columns[0]:
        print_row(label, *(column[label] for column in columns))
