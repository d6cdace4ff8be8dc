"""Claim renewal while tools run. One thread renews all claims, so a tool that blocks its event loop is covered too."""

import math
import os
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from sayso.client import Driver, logger
from sayso.errors import ApiError, SaysoError
from sayso.transport import run_blocking


@dataclass(eq=False)
class _Claim:
    driver: Driver
    proposal_id: str
    claimant: str
    interval: float
    due_at: float

    def renew(self) -> None:
        try:
            run_blocking(self.driver.renew(self.proposal_id, claimant=self.claimant))
            self.due_at = time.monotonic() + self.interval
        except ApiError as error:
            logger.debug("The claim on %s has ended: %s", self.proposal_id, error)
            self.due_at = math.inf
        except SaysoError:
            self.due_at = time.monotonic() + min(self.interval, 2)


class _Renewer:
    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.claims: set[_Claim] = set()
        self.condition = threading.Condition()
        self.wakes_at = math.inf
        self.thread: threading.Thread | None = None

    def add(self, claim: _Claim) -> None:
        with self.condition:
            self.claims.add(claim)
            if self.thread is None:
                self.thread = threading.Thread(target=self._run_loop, name="sayso-renewal", daemon=True)
                self.thread.start()
            # Most tools finish before their first renewal, so the thread is only woken for an earlier deadline.
            if claim.due_at < self.wakes_at:
                self.wakes_at = claim.due_at
                self.condition.notify()

    def remove(self, claim: _Claim) -> None:
        with self.condition:
            self.claims.discard(claim)

    def _run_loop(self) -> None:
        while True:
            with self.condition:
                while (remaining := self.wakes_at - time.monotonic()) > 0:
                    self.condition.wait(min(remaining, 3600))
                due_claims = [claim for claim in self.claims if claim.due_at <= time.monotonic()]
            for claim in due_claims:
                claim.renew()
            with self.condition:
                self.wakes_at = min((claim.due_at for claim in self.claims), default=math.inf)


_renewer = _Renewer()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renewer.reset)


@contextmanager
def keep_claim_renewed(driver: Driver, proposal_id: str, claimant: str, *, interval: float) -> Iterator[None]:
    claim = _Claim(Driver(driver.account, True, 0), proposal_id, claimant, interval, time.monotonic() + interval)
    _renewer.add(claim)
    try:
        yield
    finally:
        _renewer.remove(claim)
