"""Limits, attachment storage, logs and metrics."""

import sys
from importlib.util import find_spec
from urllib.parse import parse_qsl, unquote, urlsplit

from django.core.exceptions import ImproperlyConfigured

from hitl_site.settings.environment import load_secret, read_choice, read_positive_int, read_string

SAYSO_SIGNING_KEY = load_secret("signing_key")
SAYSO_METRICS_TOKEN = read_string("SAYSO_METRICS_TOKEN")

SAYSO_MAX_BODY_BYTES = read_positive_int("SAYSO_MAX_BODY_BYTES", 4 * 2**20)
SAYSO_MAX_ATTACHMENT_BYTES = read_positive_int("SAYSO_MAX_ATTACHMENT_BYTES", 20 * 2**20)
SAYSO_MAX_NESTING = 64
SAYSO_MAX_BATCH = read_positive_int("SAYSO_MAX_BATCH", 500)
SAYSO_MAX_WAITING_PER_AGENT = read_positive_int("SAYSO_MAX_WAITING_PER_AGENT", 50_000)
SAYSO_MAX_REQUESTS_PER_SECOND = read_positive_int("SAYSO_MAX_REQUESTS_PER_SECOND", 3000)
DATA_UPLOAD_MAX_MEMORY_SIZE = SAYSO_MAX_BODY_BYTES
DATA_UPLOAD_MAX_NUMBER_FIELDS = 5000


def build_storage_config(url: str) -> dict[str, object]:
    parts = urlsplit(url)
    if not url:
        return {"BACKEND": "hitl_site.storage.DatabaseStorage"}
    if parts.scheme in ("file", "") and not parts.netloc and parts.path.startswith("/"):
        directory = unquote(parts.path) if parts.scheme else url
        options = {"location": directory, "file_permissions_mode": 0o600, "directory_permissions_mode": 0o700}
        return {"BACKEND": "django.core.files.storage.FileSystemStorage", "OPTIONS": options}
    if parts.scheme == "s3" and parts.netloc:
        if not find_spec("storages"):
            raise ImproperlyConfigured("SAYSO_STORAGE_URL names S3, so install Sayso with its `s3` extra.")
        options = {"bucket_name": parts.netloc, "location": parts.path.strip("/"), **dict(parse_qsl(parts.query))}
        return {"BACKEND": "storages.backends.s3.S3Storage", "OPTIONS": options}
    raise ImproperlyConfigured("SAYSO_STORAGE_URL must be a directory's absolute path, or s3://bucket/prefix.")


STORAGES = {
    "default": build_storage_config(read_string("SAYSO_STORAGE_URL")),
    "staticfiles": {"BACKEND": "django.contrib.staticfiles.storage.StaticFilesStorage"},
}

_level = read_choice("SAYSO_LOG_LEVEL", "warning", ("debug", "info", "warning", "error"))
_format = read_choice("SAYSO_LOG_FORMAT", "text" if sys.stderr.isatty() else "json", ("text", "json"))
LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {
        "line": {
            "()": "hitl_site.server.log_format.LineFormatter",
            "as_json": _format == "json",
            "verbose_errors": _level == "debug",
        }
    },
    "filters": {"exceptions": {"()": "hitl_site.server.log_format.ExceptionOnlyFilter"}},
    "handlers": {"console": {"class": "logging.StreamHandler", "formatter": "line"}},
    # Below WARNING, libraries log addresses and payloads, so a lower level applies only to our own loggers.
    "root": {"handlers": ["console"], "level": "ERROR" if _level == "error" else "WARNING"},
    "loggers": {
        **{name: {"level": _level.upper()} for name in ("sayso", "hitl_site", "approvals", "agents", "audit")},
        "django": {"handlers": [], "level": "NOTSET"},
        "django.request": {"level": "ERROR", "filters": ["exceptions"]},
    },
}
