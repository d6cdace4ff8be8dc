"""Passwords, OIDC, second factors and sessions."""

import hashlib
from urllib.parse import urlsplit

from django.core.exceptions import ImproperlyConfigured

from hitl_site.settings.environment import LOOPBACK_HOSTS, read_bool, read_positive_int, read_string

AUTHENTICATION_BACKENDS = ["django.contrib.auth.backends.ModelBackend", "guardian.backends.ObjectPermissionBackend"]


def parse_group_mapping(mapping: str) -> list[tuple[str, str]]:
    """Parse `Finance Managers=managers; Audit=auditors`. The separator is `;` because LDAP names contain commas."""
    pairs = []
    for entry in filter(str.strip, mapping.split(";")):
        provider_group, _, local_group = (part.strip() for part in entry.rpartition("="))
        is_ldap_name = provider_group.upper().startswith("CN=")
        if not (provider_group and local_group) or "," in local_group or ("=" in provider_group and not is_ldap_name):
            raise ImproperlyConfigured(
                f"SAYSO_OIDC_GROUPS must look like 'Their Group=ours; Another=ours', but has {entry.strip()!r}."
            )
        pairs.append((provider_group, local_group))
    return pairs


SAYSO_OIDC_ISSUER = read_string("SAYSO_OIDC_ISSUER").removesuffix("/.well-known/openid-configuration").rstrip("/")
# A `sub` claim is unique only within its issuer, so linked accounts are keyed by issuer.
SAYSO_OIDC_ID = "oidc-" + hashlib.sha256(SAYSO_OIDC_ISSUER.encode()).hexdigest()[:16]
SAYSO_OIDC_CLIENT_ID = read_string("SAYSO_OIDC_CLIENT_ID")
SAYSO_OIDC_CLIENT_SECRET = read_string("SAYSO_OIDC_CLIENT_SECRET")
SAYSO_OIDC_NAME = read_string("SAYSO_OIDC_NAME")
SAYSO_OIDC_SCOPES = sorted({"openid", "profile", "email", *read_string("SAYSO_OIDC_SCOPES").replace(",", " ").split()})
SAYSO_OIDC_GROUPS = parse_group_mapping(read_string("SAYSO_OIDC_GROUPS"))
SAYSO_OIDC_GROUPS_CLAIM = read_string("SAYSO_OIDC_GROUPS_CLAIM", "groups")
SAYSO_OIDC_TRUST_EMAIL = read_bool("SAYSO_OIDC_TRUST_EMAIL", False)
SAYSO_PASSWORD_SIGN_IN = read_bool("SAYSO_PASSWORD_SIGN_IN", not SAYSO_OIDC_ISSUER)
SAYSO_REQUIRE_TOTP = read_bool("SAYSO_REQUIRE_TOTP", False)

_issuer_url = urlsplit(SAYSO_OIDC_ISSUER)
if bool(SAYSO_OIDC_ISSUER) != bool(SAYSO_OIDC_CLIENT_ID):
    raise ImproperlyConfigured("SAYSO_OIDC_ISSUER and SAYSO_OIDC_CLIENT_ID go together: set both.")
if SAYSO_OIDC_ISSUER and _issuer_url.scheme != "https" and _issuer_url.hostname not in LOOPBACK_HOSTS:
    raise ImproperlyConfigured("SAYSO_OIDC_ISSUER must start with https://.")
if not (SAYSO_OIDC_ISSUER or SAYSO_PASSWORD_SIGN_IN):
    raise ImproperlyConfigured("SAYSO_PASSWORD_SIGN_IN is off and SAYSO_OIDC_ISSUER is unset: nobody could sign in.")

LOGIN_URL = ACCOUNT_LOGOUT_REDIRECT_URL = "account_login"
LOGIN_REDIRECT_URL = "admin:index"
SESSION_COOKIE_AGE = read_positive_int("SAYSO_SESSION_HOURS", 12) * 3600
PASSWORD_RESET_TIMEOUT = 3 * 24 * 3600
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 12}},
    {"NAME": "django.contrib.auth.password_validation.UserAttributeSimilarityValidator"},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

ACCOUNT_ADAPTER = "hitl_site.auth.passwords.AccountAdapter"
ACCOUNT_FORMS = {
    "login": "hitl_site.auth.passwords.SignInForm",
    "reset_password": "hitl_site.auth.passwords.PasswordResetForm",
}
ACCOUNT_AUTHENTICATED_LOGIN_REDIRECTS = False
ACCOUNT_EMAIL_SUBJECT_PREFIX = "[Sayso] "
ACCOUNT_EMAIL_UNKNOWN_ACCOUNTS = False
ACCOUNT_EMAIL_VERIFICATION = "none"
ACCOUNT_REAUTHENTICATION_TIMEOUT = 300
ACCOUNT_SESSION_REMEMBER = True
# Limits are per account, never per IP address, which a whole office may share.
ACCOUNT_RATE_LIMITS = {
    "login": None,
    "login_failed": "5/5m/key",
    "reauthenticate": "10/m/user",
    "reset_password": "5/h/key",
    "reset_password_from_key": None,
}
CACHES = {
    "default": {
        "BACKEND": "django.core.cache.backends.db.DatabaseCache",
        "LOCATION": "hitl_site_cacheentry",
        "OPTIONS": {"MAX_ENTRIES": 50_000},  # Far more than can fail in five minutes, so no live count is evicted.
    }
}

SOCIALACCOUNT_ADAPTER = "hitl_site.auth.oidc.OidcAdapter"
MFA_ADAPTER = "hitl_site.auth.totp.SecondFactorAdapter"
MFA_ALLOW_UNVERIFIED_EMAIL = True
MFA_FORMS = {"authenticate_webauthn": "hitl_site.auth.passkeys.AuthenticatePasskeyForm"}
MFA_PASSKEY_LOGIN_ENABLED = True
MFA_RATE_LIMITS = {"webauthn_login": None}  # It is per IP address, and a signature cannot be guessed.
MFA_SUPPORTED_TYPES = ["totp", "webauthn", "recovery_codes"]
MFA_WEBAUTHN_USER_VERIFICATION = "required"  # Without a PIN or biometric, anyone at the desk could touch the key.
MFA_TOTP_ISSUER = "Sayso"
MFA_TOTP_TOLERANCE = 1
