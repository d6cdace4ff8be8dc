"""The HTTP API: one method per endpoint, shared by the sync and the async client."""

from collections.abc import Iterable, Mapping
from typing import Any, Generic, NamedTuple, TypeVar
from urllib.parse import quote, urlencode

from sayso import exactjson
from sayso.errors import InvalidValue
from sayso.serialization import to_json_data

JsonObject = dict[str, Any]
JsonResult = TypeVar("JsonResult")
BytesResult = TypeVar("BytesResult")


class Request(NamedTuple):
    method: str
    path: str
    body: bytes | None = None
    wait: float = 0
    media_type: str = "application/json"
    download: bool = False


def _build_path(*segments: str, **query: object) -> str:
    query_string = urlencode({name: value for name, value in query.items() if value})
    return "/".join(quote(str(part), safe="") for part in segments) + (f"?{query_string}" if query_string else "")


def _serialize_field(name: str, value: object) -> object:
    if name != "checkpoint":
        # `context` is informational, so a value in it that has no JSON form must not fail the proposal.
        return to_json_data(value, name, lossy=name == "context")
    if not isinstance(value, Mapping) or set(value) != {"version", "state"}:
        raise InvalidValue("checkpoint must have the form {'version': 1, 'state': …}.")
    return to_json_data(value, name, convert=False)


def _serialize_fields(fields: Mapping[str, object]) -> JsonObject:
    return {name: _serialize_field(name, value) for name, value in fields.items() if value is not None}


class Api(Generic[JsonResult, BytesResult]):
    """Each method returns the response's JSON, with fractions as `Decimal`. A field that is None is omitted."""

    def _send(self, request: Request) -> Any:
        raise NotImplementedError

    def _get(self, path: str, wait: float = 0) -> JsonResult:
        return self._send(Request("GET", path, wait=wait))

    def _post(self, path: str, fields: Mapping[str, object], wait: float = 0) -> JsonResult:
        return self._send(Request("POST", path, exactjson.encode(_serialize_fields(fields)), wait))

    def declare(self, action: str, **declaration: Any) -> JsonResult:
        """Declare the `description`, `schema` and `hints` of `action` to the policy admins."""
        body = exactjson.encode(_serialize_fields(declaration))
        return self._send(Request("PUT", _build_path("actions", action), body))

    def propose(self, *, key: str, **fields: Any) -> JsonResult:
        """Create a proposal (`action` and `arguments`, or `question`), or return the one that has `key`."""
        return self._post("proposals", {"key": key, **fields})

    def propose_batch(self, proposals: Iterable[Mapping[str, Any]]) -> JsonResult:
        body = {"proposals": [_serialize_fields(proposal) for proposal in proposals]}
        return self._send(Request("POST", "proposals/batch", exactjson.encode(body)))

    def proposals(self, **filters: str) -> JsonResult:
        """Return a page of proposals filtered by `state`, `run`, `queue` or `action`; see `next_page`."""
        return self._get(_build_path("proposals", **filters))

    def next_page(self, page: Mapping[str, Any]) -> JsonResult:
        if not page["next"]:
            raise InvalidValue("This is the last page: check page['next'] first.")
        # Only the query string is used, so that the API key is never sent to another host.
        return self._get("proposals?" + page["next"].partition("?")[2])

    def get(self, proposal: str, *, wait: float = 0, until: str | None = None) -> JsonResult:
        return self._get(_build_path("proposals", proposal, wait=wait, until=until), wait)

    def revise(self, proposal: str, *, revision: int, arguments: Mapping[str, Any], **fields: Any) -> JsonResult:
        body = {"revision": revision, "arguments": arguments, **fields}
        return self._post(_build_path("proposals", proposal, "revisions"), body)

    def reply(self, proposal: str, *, request: int, comment: str) -> JsonResult:
        """Reply to the change request whose `number` is `request`."""
        return self._post(_build_path("proposals", proposal, "replies"), {"request": request, "comment": comment})

    def cancel(self, proposal: str, *, comment: str | None = None) -> JsonResult:
        return self._post(_build_path("proposals", proposal, "cancel"), {"comment": comment})

    def reopen(self, proposal: str, *, comment: str | None = None) -> JsonResult:
        return self._post(_build_path("proposals", proposal, "reopen"), {"comment": comment})

    def hand_over(self, proposal: str, *, to: str, comment: str | None = None) -> JsonResult:
        return self._post(_build_path("proposals", proposal, "hand-over"), {"to": to, "comment": comment})

    def decide(self, proposal: str, *, type: str, revision: int, **fields: Any) -> JsonResult:
        """Decide by `type`.

        It is `approve`, `edit` (`arguments`), `reject` or `request_changes` (`comment`), or `answer` or `take_over`
        (`result`).
        """
        body = {"type": type, "revision": revision, **fields}
        return self._post(_build_path("proposals", proposal, "decisions"), body)

    def decide_batch(self, decisions: Iterable[Mapping[str, Any]]) -> JsonResult:
        return self._post("decisions/batch", {"decisions": list(decisions)})

    def claim(self, proposal: str, *, claimant: str, wait: float = 0) -> JsonResult:
        return self._post(_build_path("proposals", proposal, "claim", wait=wait), {"claimant": claimant}, wait)

    def renew(self, proposal: str, *, claimant: str) -> JsonResult:
        return self._post(_build_path("proposals", proposal, "renew"), {"claimant": claimant})

    def receipt(self, proposal: str, *, claimant: str, outcome: str, result: object = None) -> JsonResult:
        body = {"claimant": claimant, "outcome": outcome, "result": result}
        return self._post(_build_path("proposals", proposal, "receipt"), body)

    def resolve(self, proposal: str, *, outcome: str, result: object = None, comment: str | None = None) -> JsonResult:
        body = {"outcome": outcome, "result": result, "comment": comment}
        return self._post(_build_path("proposals", proposal, "resolve"), body)

    def rollback(self, proposal: str, *, comment: str | None = None) -> JsonResult:
        return self._post(_build_path("proposals", proposal, "rollback"), {"comment": comment})

    def cancel_run(self, run: str, *, comment: str | None = None) -> JsonResult:
        return self._post(_build_path("runs", run, "cancel"), {"comment": comment})

    def rollback_run(self, run: str, *, comment: str | None = None) -> JsonResult:
        return self._post(_build_path("runs", run, "rollback"), {"comment": comment})

    def pull(self, *, wait: float = 0, limit: int | None = None, lease: int | None = None) -> JsonResult:
        return self._post(_build_path("resumptions", "pull", wait=wait), {"limit": limit, "lease": lease}, wait)

    def ack(self, resumption: str) -> JsonResult:
        return self._post(_build_path("resumptions", resumption, "ack"), {})

    def upload(self, name: str, content: bytes) -> JsonResult:
        path = _build_path("attachments", name=name)
        return self._send(Request("POST", path, content, media_type="application/octet-stream"))

    def download(self, attachment: str) -> BytesResult:
        return self._send(Request("GET", _build_path("attachments", attachment), download=True))

    def export(self, name: str, filters: Mapping[str, str] | None = None) -> BytesResult:
        """Download an export as an auditor, such as `export("decisions.csv", {"from": "2027-01-01"})`."""
        return self._send(Request("GET", _build_path("exports", name, **(filters or {})), wait=600, download=True))
