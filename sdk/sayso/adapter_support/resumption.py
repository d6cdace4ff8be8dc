"""The worker handler that resumes a framework's run."""

from collections.abc import Awaitable, Callable, Mapping
from typing import Any, TypedDict

from sayso.api import JsonObject
from sayso.client import call_user_function
from sayso.gating import check_option_names
from sayso.outcome import Outcome
from sayso.transport import run_blocking
from sayso.worker import Worker


class ResumeOptions(TypedDict, total=False):
    then: Callable[[Any, str], Any] | None
    """Takes the finished run's result, and the run's name."""
    options: Mapping[str, Any] | Callable[[str], Mapping[str, Any]]
    """Keyword arguments for the framework's call that no checkpoint stores, or a function of the run's name."""
    version: int | str


def register_handler(
    worker: Worker,
    resume_run: Callable[[JsonObject, JsonObject], Awaitable[object]],
    settings: ResumeOptions,
    *,
    version: str,
    blocking: bool = False,
) -> None:
    """Register `resume_run(state, options)`, which returns the run's result, or None if it has not ended."""
    check_option_names(settings, ResumeOptions.__optional_keys__)
    then, options = settings.get("then"), settings.get("options", {})

    async def resume(state: JsonObject, outcome: Outcome[Any]) -> None:
        run = outcome.proposal["run"]
        result = await resume_run(state, dict(options(run) if callable(options) else options))
        if then and result is not None:
            await call_user_function(then, result, run, blocking=blocking)

    def resume_blocking(state: JsonObject, outcome: Outcome[Any]) -> None:
        run_blocking(resume(state, outcome))

    worker.resumes(settings.get("version", version), accepts_changes=True)(resume_blocking if blocking else resume)
