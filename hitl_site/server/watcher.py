"""Wakes the suspended long polls of one process. It polls the database; a change notification wakes it earlier."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

from django.db import Error, close_old_connections, connection

from agents import outbox
from approvals.api.views import format_wait_state
from approvals.models import Proposal
from common.db import signals

logger = logging.getLogger(__name__)

POLL_SECONDS = 0.5
IDS_PER_QUERY = 900


class Waiter:
    def __init__(self) -> None:
        self.changed_topics: set[str] = set()  # The topics that changed while its request was running.
        self.last_state = ""
        self.woken: asyncio.Future[None] = asyncio.get_running_loop().create_future()

    def wake(self) -> None:
        if not self.woken.done():
            self.woken.set_result(None)


class ChangeWatcher:
    def __init__(self) -> None:
        self.active_waiters: set[Waiter] = set()
        self.suspended_waiters: dict[str, set[Waiter]] = defaultdict(set)
        self.draining = False
        self._tasks: list[asyncio.Task[None]] = []
        self._executor = ThreadPoolExecutor(1, "watcher")

    def start(self) -> None:
        loop = asyncio.get_running_loop()
        self._tasks = [loop.create_task(self._poll_topics())]
        if signals.supports_notify():
            self._tasks.append(loop.create_task(self._listen_for_notifications()))
        else:
            signals.local_listeners.append(lambda topic: loop.call_soon_threadsafe(self.wake, topic))

    async def stop(self) -> None:
        signals.local_listeners.clear()
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    def drain(self) -> None:
        """End every long poll now, so that its agent retries on another node."""
        self.draining = True
        for topic in list(self.suspended_waiters):
            self.wake(topic)

    def wake(self, topic: str) -> None:
        for waiter in self.active_waiters:
            waiter.changed_topics.add(topic)
        for waiter in self.suspended_waiters.get(topic, ()):
            waiter.wake()

    @contextlib.contextmanager
    def track_changes(self, waiter: Waiter) -> Iterator[None]:
        """Record changes in `waiter` while a row is read, so that a change just after the read is not missed."""
        self.active_waiters.add(waiter)
        try:
            yield
        finally:
            self.active_waiters.discard(waiter)

    async def suspend(self, waiter: Waiter, topic: str, last_state: str, timeout: float) -> None:
        """Wait until `topic` may have left `last_state`, or for `timeout` seconds."""
        if topic in waiter.changed_topics or self.draining:
            return
        waiter.last_state, waiter.changed_topics = last_state, set()
        self.suspended_waiters[topic].add(waiter)
        timer = asyncio.get_running_loop().call_later(timeout, waiter.wake)
        try:
            await waiter.woken
        finally:
            timer.cancel()
            self.suspended_waiters[topic].discard(waiter)
            if not self.suspended_waiters[topic]:
                del self.suspended_waiters[topic]

    async def _poll_topics(self) -> None:
        loop = asyncio.get_running_loop()
        duration, is_failing = 0.0, False
        while True:
            await asyncio.sleep(max(POLL_SECONDS, duration * 20))  # With very many waiters, stay under 5% of a core.
            started_at, topics = loop.time(), list(self.suspended_waiters)
            try:
                states = await loop.run_in_executor(self._executor, _fetch_topic_states, topics) if topics else {}
            except Error:
                if not is_failing:
                    logger.warning("The watcher cannot read the database")
                is_failing = True
                continue
            duration, is_failing = min(loop.time() - started_at, 0.25), False
            for topic, state in states.items():
                for waiter in self.suspended_waiters.get(topic, ()):
                    if waiter.last_state != state:
                        waiter.wake()

    async def _listen_for_notifications(self) -> None:
        import psycopg

        django_keys = ("cursor_factory", "context")
        options = {name: value for name, value in connection.get_connection_params().items() if name not in django_keys}
        while True:
            # Polling detects any change that is missed while reconnecting.
            with contextlib.suppress(psycopg.Error):
                async with await psycopg.AsyncConnection.connect(autocommit=True, **options) as listener:
                    await listener.execute(f"LISTEN {signals.CHANGE_CHANNEL}")
                    async for notification in listener.notifies():
                        self.wake(notification.payload)
            await asyncio.sleep(1)


def _fetch_topic_states(topics: list[str]) -> dict[str, str]:
    """Return the state of each proposal in `topics`, and "pending" for each agent that has a resumption to pull."""
    close_old_connections()
    names = defaultdict(list)
    for topic in topics:
        kind, _, name = topic.partition(":")
        names[kind].append(name)
    agent_names = outbox.filter_agents_with_resumptions(names["agent"]) if names["agent"] else ()
    states = {f"agent:{name}": "pending" for name in agent_names}
    for start in range(0, len(names["proposal"]), IDS_PER_QUERY):
        proposals = Proposal.objects.filter(id__in=names["proposal"][start : start + IDS_PER_QUERY])
        for proposal_id, state, awaits_agent in proposals.values_list("id", "state", "awaits_agent"):
            states[f"proposal:{proposal_id}"] = format_wait_state(state, awaits_agent)
    return states
