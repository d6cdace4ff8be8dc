"""Format each log record as one line, with its request id and without secrets."""

import json
import logging
import re
import traceback
from contextvars import ContextVar
from datetime import UTC, datetime

from django.core.exceptions import ImproperlyConfigured
from django.db import OperationalError

current_request_id: ContextVar[str] = ContextVar("request_id", default="")
_SECRET_PATTERN = re.compile(r"(?<=sayso_[ap]_)\w+|(?<=/reset/key/)\S+|(?<=/welcome/)\S+|(?<=://)[^\s/@]+(?=@)")


class ExceptionOnlyFilter(logging.Filter):
    """Keep only the exceptions of `django.request`: its other records repeat ours, and its message has the path."""

    def filter(self, record: logging.LogRecord) -> bool:
        record.msg, record.args = "The request failed.", ()
        return bool(record.exc_info)


class LineFormatter(logging.Formatter):
    """Write JSON, or text for a terminal. Exception messages may quote arguments, so they need `verbose_errors`."""

    def __init__(self, *, as_json: bool, verbose_errors: bool) -> None:
        super().__init__()
        self.as_json, self.verbose_errors = as_json, verbose_errors

    def format(self, record: logging.LogRecord) -> str:
        line = {
            "at": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": _SECRET_PATTERN.sub("…", record.getMessage()),
        }
        request_id = current_request_id.get()
        fields = {**({"request_id": request_id} if request_id else {}), **getattr(record, "fields", {})}
        error = record.exc_info[1] if record.exc_info else None
        trace = _SECRET_PATTERN.sub("…", self.format_traceback(error)) if error else ""
        if self.as_json:
            return json.dumps({**line, **fields, **({"traceback": trace} if trace else {})}, default=str)
        parts = [*line.values(), *(f"{name}={value}" for name, value in fields.items())]
        return " ".join(parts) + (f"\n{trace}" if trace else "")

    def format_traceback(self, error: BaseException) -> str:
        if self.verbose_errors:
            return "".join(traceback.format_exception(error)).rstrip()
        frames = "".join(traceback.format_tb(error.__traceback__))
        is_operational = isinstance(error, (OperationalError, ImproperlyConfigured, ConnectionError))
        detail = ": " + str(error).partition("\n")[0] if is_operational else ""
        return f"{frames}{type(error).__module__}.{type(error).__qualname__}{detail}"
