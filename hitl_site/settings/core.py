"""Apps, database, languages, templates and the API."""

import re
import zoneinfo
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from hitl_site import APPS_DIR, invocation
from hitl_site.settings.environment import DATA_DIR, access_data_file, env, load_secret, read_string

DEBUG = False
SECRET_KEY = load_secret("secret_key")
SAYSO_DIGEST_KEY = load_secret("digest_key")
SAYSO_DATA_DIR = DATA_DIR
SAYSO_URL = read_string("SAYSO_URL", "http://127.0.0.1:8000").rstrip("/")
if not re.fullmatch(r"https?://([\w.-]+|\[[0-9A-Fa-f:]+\])(:[0-9]{1,5})?", SAYSO_URL):
    raise ImproperlyConfigured(
        f"SAYSO_URL must be a scheme and a host with no path, such as https://sayso.example.com, but is {SAYSO_URL!r}."
    )

INSTALLED_APPS = [
    "hitl_site",
    "approvals",
    "agents",
    "audit",
    "hitl_site.admin_config.SaysoAdminConfig",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.sessions",
    "django.contrib.messages",
    "whitenoise.runserver_nostatic",
    "django.contrib.staticfiles",
    "guardian",
    "django_q",
    "rest_framework",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "allauth",
    "allauth.account",
    "allauth.mfa",
    "allauth.socialaccount",
    "allauth.socialaccount.providers.openid_connect",
]
ROOT_URLCONF = "hitl_site.urls"
AUTH_USER_MODEL = "agents.User"
ANONYMOUS_USER_NAME = None
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"


def build_sqlite_config(path: Path | str) -> dict[str, object]:
    return {
        "ENGINE": "django.db.backends.sqlite3",
        "NAME": str(path),
        "OPTIONS": {
            # IMMEDIATE takes the write lock at BEGIN, in place of PostgreSQL's row locks.
            "transaction_mode": "IMMEDIATE",
            "timeout": 30,
            # secure_delete overwrites erased content instead of leaving it in free pages.
            "init_command": "PRAGMA journal_mode=WAL; PRAGMA synchronous=FULL; PRAGMA secure_delete=ON",
        },
    }


def build_postgresql_config(url: str) -> dict[str, object]:
    if not url.startswith(("postgres://", "postgresql://")):
        raise ImproperlyConfigured("SAYSO_DATABASE_URL must start with postgresql://. Leave it unset to use SQLite.")
    try:
        database = env.db_url_config(url)
    except ValueError:  # Its message would quote the password.
        raise ImproperlyConfigured(
            "SAYSO_DATABASE_URL must look like postgresql://user:password@host:5432/name. "
            "Percent-encode any / ? or # in the password."
        ) from None
    # Without these, an unreachable database host would block every request for the kernel's default of two hours.
    timeouts = {"connect_timeout": 5, "keepalives_idle": 15, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
    database["OPTIONS"] = {"prepare_threshold": 2, **timeouts, **database.get("OPTIONS", {})}
    database["OPTIONS"].pop("isolation_level", None)  # It would override common.db.isolation.
    return dict(database)


if _url := env.str("SAYSO_DATABASE_URL", ""):
    _database = build_postgresql_config(_url)
else:
    with access_data_file("sayso.sqlite3", create_directory=invocation.may_create_database) as _database_path:
        # Opening and closing a database file would drop this process's locks on it.
        if invocation.may_create_database and not _database_path.exists():
            _database_path.touch(mode=0o600)
        # Connecting would create a missing file, so other commands see an empty database in memory instead.
        _database = build_sqlite_config(_database_path if _database_path.exists() else ":memory:")
DATABASES = {"default": {**_database, "CONN_MAX_AGE": None, "CONN_HEALTH_CHECKS": True}}

LANGUAGE_CODE = "en"
LANGUAGES = [("en", "English"), ("zh-hans", "简体中文")]
LOCALE_PATHS = [Path(__file__).resolve().parents[1] / "locale"]
TIME_ZONE = env.str("SAYSO_TIME_ZONE", "") or "UTC"
try:
    zoneinfo.ZoneInfo(TIME_ZONE)
except (zoneinfo.ZoneInfoNotFoundError, ValueError, OSError):
    raise ImproperlyConfigured(f"SAYSO_TIME_ZONE {TIME_ZONE!r} is not a zone name such as Asia/Shanghai.") from None

TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "DIRS": [APPS_DIR / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ]
        },
    }
]

# Static files are served from the apps' own directories, so there is no collectstatic step.
STATIC_URL = "/static/"
WHITENOISE_USE_FINDERS = True

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": ["agents.authentication.ApiKeyAuthentication"],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_THROTTLE_CLASSES": ["approvals.services.rate_limits.CallerRateThrottle"],
    "DEFAULT_PARSER_CLASSES": ["common.api.parsers.StrictJSONParser"],
    "DEFAULT_RENDERER_CLASSES": ["common.api.renderers.ExactJSONRenderer"],
    "DEFAULT_CONTENT_NEGOTIATION_CLASS": "common.api.renderers.JSONOnlyContentNegotiation",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "approvals.api.exceptions.handle_api_exception",
    "UNAUTHENTICATED_USER": None,
}
SPECTACULAR_SETTINGS = {
    "TITLE": "Sayso",
    "DESCRIPTION": "An agent proposes, policy or a person decides, the agent claims the approval and acts once.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SERVE_AUTHENTICATION": [],
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "POSTPROCESSING_HOOKS": [],
}
