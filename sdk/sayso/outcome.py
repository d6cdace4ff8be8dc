from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar, cast

from sayso.changes import ChangeRequest, has_change_request
from sayso.errors import NotDone, Refused, ResultNotRecorded

Result = TypeVar("Result", covariant=True)


@dataclass(frozen=True)
class Outcome(Generic[Result]):
    """A proposal's outcome. `proposal` is the server's full response; `error` is what the tool raised in this call."""

    state: str
    arguments: dict[str, Any]
    _result: Result | None
    message: str
    proposal: dict[str, Any] = field(repr=False)
    ran: bool = False
    """Whether this call ran the tool, as opposed to an earlier call, another process or none."""
    error: Exception | None = None
    missing_result: str | None = None
    """Why the result of an action that was done earlier cannot be restored, if it cannot."""

    @property
    def result(self) -> Result | None:
        """Return what the tool returned or the user entered; raise ResultNotRecorded if that is missing."""
        if self.missing_result:
            raise ResultNotRecorded(self)
        return self._result

    @property
    def id(self) -> str:
        return str(self.proposal["id"])

    @property
    def key(self) -> str:
        return str(self.proposal["key"])

    @property
    def url(self) -> str:
        return str(self.proposal["url"])

    @property
    def comment(self) -> str:
        return str(self.proposal["comment"])

    @property
    def change_request(self) -> ChangeRequest | None:
        """Return the open change request, in which case the state is `pending` and nothing has run."""
        return ChangeRequest.from_proposal(self.proposal, self.arguments) if has_change_request(self.proposal) else None

    @property
    def edited(self) -> bool:
        return bool(self.proposal["edited"])

    @property
    def approved(self) -> bool:
        """Return whether the agent was allowed to act, regardless of the result."""
        return self.state in ("approved", "succeeded", "failed", "unknown", "rolled_back")

    @property
    def done(self) -> bool:
        """Return whether the tool succeeded, a user took over, or the question was answered."""
        return self.state in ("succeeded", "taken_over", "answered")

    def raise_tool_error(self) -> None:
        """Re-raise the tool's exception, unless it was `NotDone` or `lookup` found that the action succeeded."""
        if self.error and not self.done and not isinstance(self.error, NotDone):
            self.error.add_note(f"Sayso recorded {self.key} as {self.state}: {self.url}")
            raise self.error

    def unwrap(self) -> Result:
        """Return the result, or raise `Refused` if there is none."""
        self.raise_tool_error()
        if not self.done or self.proposal["erased"]:
            raise Refused(self) from self.error
        return cast(Result, self.result)

    def __bool__(self) -> bool:
        # Otherwise `if await human(...)` would be true for a rejection.
        return self.done
