"""Progress output for long commands, on standard error."""

import sys
import time
from typing import Self


class Progress:
    """Rewrites one line on a terminal, and otherwise prints a line every 3 s. A short command prints nothing."""

    def __init__(self, label: str, *, enabled: bool = True, unit: str = "events") -> None:
        self.label, self.enabled, self.unit = label, enabled, unit
        self.is_terminal = enabled and sys.stderr.isatty()
        self.last_printed_at = time.monotonic()

    def __call__(self, completed: int, total: int) -> None:
        if self.enabled and time.monotonic() - self.last_printed_at > (0.2 if self.is_terminal else 3):
            self.last_printed_at = time.monotonic()
            line = f"{self.label}: {completed / max(total, 1):.0%} ({completed:,} of {total:,} {self.unit})"
            print(line, end="\r" if self.is_terminal else "\n", file=sys.stderr, flush=True)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exc_info: object) -> None:
        if self.is_terminal:
            print("\x1b[K", end="", file=sys.stderr, flush=True)
