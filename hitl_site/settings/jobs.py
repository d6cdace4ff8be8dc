"""The django-q cluster, mail and webhooks."""

from ipaddress import ip_network
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from hitl_site.settings.core import SAYSO_URL
from hitl_site.settings.environment import LOOPBACK_HOSTS, env, read_positive_int, read_string

Q_CLUSTER = {
    "name": "sayso",
    "orm": "default",
    "broker_class": "hitl_site.jobs.broker.SweepingBroker",
    # Webhooks and notifications use at most two workers each, so one is always left for deadlines.
    "workers": 5,
    "timeout": 600,
    "retry": 660,
    "recycle": 0,
    "save_limit": -1,
    "ack_failures": True,
    "scheduler": False,
}

SAYSO_JOBS_STALE_AFTER = read_positive_int("SAYSO_JOBS_STALE_AFTER", 30)

SAYSO_WEBHOOK_TIMEOUT = read_positive_int("SAYSO_WEBHOOK_TIMEOUT", 15)
if SAYSO_WEBHOOK_TIMEOUT > 30:  # A delivery run must finish before its successor is itself replaced.
    raise ImproperlyConfigured(f"SAYSO_WEBHOOK_TIMEOUT can be at most 30 seconds, but is {SAYSO_WEBHOOK_TIMEOUT}.")
try:
    SAYSO_WEBHOOK_ALLOW = [ip_network(part) for part in read_string("SAYSO_WEBHOOK_ALLOW").replace(",", " ").split()]
except ValueError as _error:
    raise ImproperlyConfigured(f"SAYSO_WEBHOOK_ALLOW must list networks such as 10.0.0.0/8: {_error}.") from None

_SMTP_PORTS = {"smtp": 25, "smtp+tls": 587, "smtps": 465, "smtp+ssl": 465}
SAYSO_EMAIL_URL = read_string("SAYSO_EMAIL_URL")
EMAIL_TIMEOUT = 15
EMAIL_HOST_USER = ""
if SAYSO_EMAIL_URL:
    try:
        _email, _scheme = env.email_url_config(SAYSO_EMAIL_URL), urlsplit(SAYSO_EMAIL_URL).scheme
        if _scheme not in _SMTP_PORTS or not _email["EMAIL_HOST"]:
            raise ValueError
    except (ImproperlyConfigured, ValueError):
        raise ImproperlyConfigured(
            "SAYSO_EMAIL_URL must look like smtp+tls://user:password@host:587 (or smtp+ssl://, or smtp://). "
            "Percent-encode any / ? or # in the password."
        ) from None
    EMAIL_HOST, EMAIL_PORT = _email["EMAIL_HOST"], _email["EMAIL_PORT"] or _SMTP_PORTS[_scheme]
    EMAIL_HOST_USER, EMAIL_HOST_PASSWORD = _email["EMAIL_HOST_USER"] or "", _email["EMAIL_HOST_PASSWORD"] or ""
    # django-environ's TLS flags are not used: it reads smtps as STARTTLS, and ignores the port.
    EMAIL_USE_SSL = EMAIL_PORT == 465 or (_scheme in ("smtps", "smtp+ssl") and EMAIL_PORT != 587)
    # Never send a password to a remote host without TLS.
    _exposes_password = bool(EMAIL_HOST_PASSWORD) and EMAIL_HOST not in LOOPBACK_HOSTS
    EMAIL_USE_TLS = not EMAIL_USE_SSL and (_scheme != "smtp" or _exposes_password)

_host = urlsplit(SAYSO_URL).hostname or ""
_domain = _host if _host[-1:].isalpha() and ":" not in _host else "localhost"
# Most providers accept mail only from the authenticated account.
_sender = EMAIL_HOST_USER if "@" in EMAIL_HOST_USER else f"sayso@{_domain}"
DEFAULT_FROM_EMAIL = read_string("SAYSO_EMAIL_FROM", f"Sayso <{_sender}>")
