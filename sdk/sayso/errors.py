"""The SDK's exceptions, and `NotDone`, which a tool raises."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from sayso.outcome import Outcome


class SaysoError(Exception):
    """The base class of the SDK's errors. `Paused` is not an error and does not inherit from it."""


class ConfigurationError(SaysoError):
    """The server URL, the API key or a gated function is invalid."""


class InvalidValue(SaysoError, ValueError):
    """An argument, option or checkpoint cannot be sent. Nothing was proposed."""


class Unreachable(SaysoError):
    """The server did not respond in time. Calling again with the same key is safe."""


class InvalidSignature(SaysoError):
    """A webhook was not signed with this agent's secret, or is too old."""


class CannotResume(SaysoError):
    """This worker has no tool or handler for a resumption. Nothing was claimed."""


class ApiError(SaysoError):
    """The server rejected a request. `code` is stable, and a conflict includes the `proposal`."""

    def __init__(self, status: int, problem: dict[str, Any]) -> None:
        super().__init__(status, problem)
        self.status = status
        self.problem = problem
        self.code: str = problem.get("code", "")
        self.field: str | None = problem.get("field")
        self.proposal: dict[str, Any] | None = problem.get("proposal")

    def __str__(self) -> str:
        detail = str(self.problem.get("detail") or self.problem.get("title") or f"HTTP {self.status}")
        if self.status == 401:
            return f"The server refused the API key: set SAYSO_KEY to one from `sayso key --agent NAME` ({detail})"
        return f"{self.field}: {detail}" if self.field and self.field not in detail else detail


class _OutcomeError(SaysoError):
    def __init__(self, outcome: "Outcome[Any]") -> None:
        super().__init__(outcome)
        self.outcome = outcome


class Refused(_OutcomeError):
    """The call has no result: `outcome` has the reason, and `str()` returns a message for a model."""

    def __str__(self) -> str:
        return self.outcome.message


class ResultNotRecorded(_OutcomeError):
    """The action was done earlier, and its record cannot restore the result. It is not run again."""

    def __str__(self) -> str:
        outcome = self.outcome
        return f"{outcome.key} was done, but its result cannot be replayed ({outcome.url}). {outcome.missing_result}"


class KeyConflict(SaysoError):
    """The key belongs to a call with a different instance, closure or `local` argument. Nothing ran."""


class Paused(BaseException):
    """The proposal is stored and awaits a decision; this process may exit.

    It is not an `Exception`, so that retry wrappers and catch-all handlers cannot turn a pause into a failure.
    """

    def __init__(self, proposal: dict[str, Any]) -> None:
        super().__init__(proposal)
        self.proposal = proposal
        self.id: str = proposal["id"]
        self.key: str = proposal["key"]
        self.url: str = proposal["url"]

    def __str__(self) -> str:
        return f"{self.key} is waiting at {self.url}"


class NotDone(Exception):
    """Raise this in a tool or a `lookup` function when it is certain that the action had no effect."""
