"""The exports by name, and `start_export`, which records and runs any of them."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from hashlib import sha256

from django.db import transaction
from django.http import StreamingHttpResponse
from django.utils.http import content_disposition_header
from django.utils.translation import gettext as _

from audit.chain.sealing import seal_and_get_head
from audit.chain.signing import get_signing_key
from audit.exports.access import ACCESS_TABLE
from audit.exports.bundle import stream_bundle
from audit.exports.decisions import DECISIONS_TABLE
from audit.exports.evaluation import stream_evaluation_set
from audit.exports.proposals import PROPOSALS_TABLE
from audit.exports.selection import ExportSelection
from audit.exports.tables import ExportTotals
from audit.exports.text_formats import stream_csv, stream_json_lines
from audit.exports.workbook import stream_workbook
from audit.log import Actor, record_event
from common.exceptions import InvalidInputError, NotFoundError

EXPORT_SUBJECT = "exports"
INCOMPLETE_MARKER = b"\nTHIS EXPORT FAILED AND IS INCOMPLETE\n"
MEDIA_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "jsonl": "application/jsonl",
    "zip": "application/zip",
}
EXPORT_WRITERS: dict[str, Callable[[ExportSelection, ExportTotals], Iterator[bytes]]] = {
    **{
        f"{table.name}.{extension}": partial(stream_table, table)
        for table in (DECISIONS_TABLE, PROPOSALS_TABLE, ACCESS_TABLE)
        for extension, stream_table in {"csv": stream_csv, "xlsx": stream_workbook, "jsonl": stream_json_lines}.items()
    },
    "evidence.zip": stream_bundle,
    "evals.jsonl": stream_evaluation_set,
}


def get_unsupported_filters(name: str) -> tuple[str, ...]:
    """Return the filters that the export `name` rejects. Ignoring one would make a file seem masked or filtered."""
    if name == "evals.jsonl":
        return ()
    return ("shape", "sensitive", *(("action", "agent") if name.startswith("access.") else ()))


@dataclass
class Export:
    """A recorded export with its cut-off. Iterating to the end records its totals and hash as `export.finished`."""

    name: str
    actor: Actor
    selection: ExportSelection
    started_event_id: int
    totals: ExportTotals = field(default_factory=ExportTotals)
    sha256: str = ""

    def __iter__(self) -> Iterator[bytes]:
        digest, byte_count = sha256(), 0
        for chunk in filter(None, EXPORT_WRITERS[self.name](self.selection, self.totals)):
            digest.update(chunk)
            byte_count += len(chunk)
            yield chunk
        self.sha256 = digest.hexdigest()
        facts = {
            "export": self.name,
            "started": self.started_event_id,
            "cut_off": self.selection.cut_off.seq,
            "rows": self.totals.row_count,
            "totals": {currency: f"{total:f}" for currency, (_count, total) in self.totals.sum_by_currency().items()},
            "bytes": byte_count,
            "sha256": self.sha256,
        }
        with transaction.atomic():
            record_event("export.finished", actor=self.actor, subject=EXPORT_SUBJECT, facts=facts)

    def build_response(self) -> StreamingHttpResponse:
        headers = {
            "Content-Disposition": content_disposition_header(True, self.name),
            "Cache-Control": "no-store",
            "X-Content-Type-Options": "nosniff",
            "Sayso-Cut-Off": str(self.selection.cut_off.seq),
        }
        media_type = MEDIA_TYPES[self.name.rpartition(".")[2]]
        return StreamingHttpResponse(self._stream_with_error_marker(), media_type, headers=headers)

    def _stream_with_error_marker(self) -> Iterator[bytes]:
        try:
            yield from self
        except Exception:
            yield INCOMPLETE_MARKER  # The connection is dropped as well, but a proxy can hide that.
            raise


def start_export(*, actor: Actor, name: str, filters: Mapping[str, object]) -> Export:
    if name not in EXPORT_WRITERS:
        message = _("There is no export named “%(name)s”. Use one of: %(known)s.")
        raise NotFoundError(message % {"name": name, "known": ", ".join(EXPORT_WRITERS)})
    selection = ExportSelection.from_filters(filters)
    for filter_name in get_unsupported_filters(name):
        if filter_name in selection.requested_filters:
            message = _("“%(filter)s” does not apply to %(name)s.")
            raise InvalidInputError(message % {"filter": filter_name, "name": name}, field=filter_name)
    get_signing_key()  # Raises before any output if the key is missing.
    with transaction.atomic():
        facts = {"export": name, "filters": selection.requested_filters, "time_zone": str(selection.zone)}
        event = record_event("export.started", actor=actor, subject=EXPORT_SUBJECT, facts=facts)
    selection.cut_off, selection.exported_by = seal_and_get_head(), actor.name
    return Export(name, actor, selection, event.id)
