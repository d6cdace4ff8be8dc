"""Pausing a LangGraph thread, and resuming it from its checkpointer."""

import asyncio
import inspect
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial, wraps
from typing import Any, TypeVar, Unpack, cast, overload
from weakref import WeakValueDictionary

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.pregel import Pregel
from langgraph.types import Interrupt

from sayso import runs
from sayso.adapter_support.keys import get_run_name
from sayso.adapter_support.resumption import ResumeOptions, register_handler
from sayso.api import JsonObject
from sayso.errors import CannotResume, ConfigurationError, Paused
from sayso.worker import Worker

NodeT = TypeVar("NodeT", bound=Callable[..., Any])

CHECKPOINT_VERSION = "langgraph"
_CHECKPOINTER_KEY = "__pregel_checkpointer"


def get_thread_id() -> str | None:
    thread = get_config()["configurable"].get("thread_id")
    return None if thread is None else str(thread)


def get_thread_state() -> JsonObject:
    """Return the checkpoint state that identifies this thread. The graph's checkpointer stores the run's state."""
    if get_thread_id() is None or not get_config()["configurable"].get(_CHECKPOINTER_KEY):
        raise ConfigurationError("wait=False pauses the thread: give the graph a checkpointer, and a thread_id.")
    return {"thread_id": get_thread_id()}


@contextmanager
def convert_pause_to_interrupt() -> Iterator[None]:
    """Convert `Paused` to an interrupt. `interrupt()` is not used, since a resume value is never a decision."""
    try:
        yield
    except Paused as paused:
        value = {"type": "sayso", "proposal": paused.id, "key": paused.key, "url": paused.url}
        raise GraphInterrupt([Interrupt(value, id=runs.hash_json(paused.id))]) from None


@overload
def node(function: NodeT, /) -> NodeT: ...
@overload
def node(*, wait: bool = True, version: int | str = CHECKPOINT_VERSION) -> Callable[[NodeT], NodeT]: ...
def node(function: Any = None, /, *, wait: bool = True, version: int | str = CHECKPOINT_VERSION) -> Any:
    """Let a graph node use `gate`, `human` and `ask` without keys. Each call runs once, however often it is replayed.

    With `wait=False` a call that awaits a decision interrupts the thread.
    """
    if function is None:
        return partial(node, wait=wait, version=version)

    @contextmanager
    def enter_node_scope() -> Iterator[None]:
        proposal_id = runs.get_scope().proposal_id
        defaults = {}
        if not wait and not proposal_id:
            defaults = {"wait": False, "checkpoint": {"version": version, "state": get_thread_state()}}
        # The namespace ends in the task id, which is new at each step and unchanged on a retry or resumption.
        step = get_config()["configurable"]["checkpoint_ns"]
        scope = runs.Scope(get_run_name(get_thread_id()), proposal_id, defaults, step)
        with runs.enter_scope(scope), convert_pause_to_interrupt():
            yield

    async def run_async(*args: Any, **kwargs: Any) -> Any:
        with enter_node_scope():
            return await function(*args, **kwargs)

    return wraps(function)(run_async) if inspect.iscoroutinefunction(function) else enter_node_scope()(function)


def resume_with(
    worker: Worker, graph: Pregel[Any, Any, Any, Any], *, asynchronous: bool = False, **settings: Unpack[ResumeOptions]
) -> None:
    """Make `worker` resume the threads that `graph` paused, using `ainvoke` if `asynchronous`, else `invoke`."""
    if not graph.checkpointer:
        raise ConfigurationError("This graph has no checkpointer to resume from: give it the one that it paused with.")
    # Parallel nodes pause on a proposal each, and one thread must not be run by two handlers at once.
    locks: WeakValueDictionary[str, threading.Semaphore] = WeakValueDictionary()
    registry_lock = threading.Lock()

    async def resume_run(state: JsonObject, options: JsonObject) -> JsonObject | None:
        with registry_lock:
            lock = locks.setdefault(state["thread_id"], threading.Semaphore())
        while not lock.acquire(blocking=not asynchronous):
            await asyncio.sleep(0.05)
        try:
            return await invoke_graph(state, options)
        finally:
            lock.release()

    async def invoke_graph(state: JsonObject, options: JsonObject) -> Any:
        base_config = options.pop("config", {})
        config = cast(Any, {**base_config, "configurable": {**base_config.get("configurable", {}), **state}})
        snapshot = await graph.aget_state(config) if asynchronous else graph.get_state(config)
        if snapshot.created_at is None:
            raise CannotResume(
                f"This worker's checkpointer has no thread {state['thread_id']!r}: use a shared, persistent one."
            )
        values = [interrupt.value for interrupt in snapshot.interrupts]
        if values and not any(isinstance(value, dict) and value.get("type") == "sayso" for value in values):
            return None  # The thread is past this proposal, and paused on an interrupt that is not Sayso's.
        result = await graph.ainvoke(None, config, **options) if asynchronous else graph.invoke(None, config, **options)
        return None if isinstance(result, dict) and result.get("__interrupt__") else result

    register_handler(worker, resume_run, settings, version=CHECKPOINT_VERSION, blocking=not asynchronous)
