"""The public address, headers and middleware."""

from urllib.parse import urlsplit

from hitl_site.settings.core import SAYSO_URL

_public_url = urlsplit(SAYSO_URL)
_host = _public_url.hostname or ""
ALLOWED_HOSTS = [f"[{_host}]" if ":" in _host else _host, "127.0.0.1", "localhost", "[::1]"]

if _public_url.scheme == "https":
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
    SECURE_SSL_REDIRECT = SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_HSTS_INCLUDE_SUBDOMAINS = SECURE_HSTS_PRELOAD = True
    SECURE_HSTS_SECONDS = 365 * 24 * 3600
# As in a browser's Origin header: in lower case, and without the default port.
_default_port = ":443" if _public_url.scheme == "https" else ":80"
CSRF_TRUSTED_ORIGINS = [SAYSO_URL.lower().removesuffix(_default_port)]

# API requests need no session, so ApiHandler runs only this middleware.
API_MIDDLEWARE = ["hitl_site.middleware.log_requests"]
MIDDLEWARE = [
    *API_MIDDLEWARE,
    "hitl_site.middleware.enforce_public_url",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.locale.LocaleMiddleware",
    "django.middleware.common.CommonMiddleware",
    "hitl_site.middleware.limit_upload_size",
    "hitl_site.middleware.require_database",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "hitl_site.preferences.apply_preferences",
    "django.contrib.messages.middleware.MessageMiddleware",
    "allauth.account.middleware.AccountMiddleware",
    "hitl_site.auth.totp.require_second_factor",
    "hitl_site.auth.presence.PresenceMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
]
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "img-src": ["'self'", "data:"],
        "base-uri": ["'none'"],
        "frame-ancestors": ["'none'"],
    }
}
