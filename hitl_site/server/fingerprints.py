"""Prevent a node from running with other secrets, or another attachment storage, than the other nodes."""

import hashlib
import secrets
from collections.abc import Container

from django.conf import settings
from django.core import checks
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.db import DatabaseError, connection, transaction

from audit.chain.signing import get_signing_key, load_local_keys
from audit.log import Actor, record_event
from audit.models import Checkpoint, Rotation
from common.db.locks import acquire_advisory_locks
from common.exceptions import UnavailableError
from hitl_site.models import Fingerprint

SECRET_SETTINGS = {"secret_key": "SECRET_KEY", "digest_key": "SAYSO_DIGEST_KEY"}
FIRST_SIGNING_KEY = "signing_key"  # Used only until the audit log has a checkpoint, which records the signing key.
STORAGE = "storage"
STORAGE_MARKER_FILE = "sayso-storage-id"  # A file, because two nodes can name one path and see different directories.
MIN_SECRET_LENGTH = 32


@transaction.atomic
def check_secrets() -> None:
    """Store this node's fingerprints if it is the first; otherwise raise ImproperlyConfigured unless they match."""
    for name, value in get_node_secrets().items():
        if len(value) < MIN_SECRET_LENGTH:
            message = f"SAYSO_{name.upper()} is shorter than {MIN_SECRET_LENGTH} characters."
            raise ImproperlyConfigured(f"{message} `openssl rand -hex 32` makes one.")
    acquire_advisory_locks("fingerprints")
    require_matching_fingerprints()
    for name in {*SECRET_SETTINGS, STORAGE} - load_fingerprints().keys():
        store_fingerprint(name)


def check_signing_key() -> None:
    """Require the installation's signing key. Not part of `check_secrets`: replacing a lost key must run without it."""
    try:
        public_key = get_signing_key().public
    except UnavailableError as error:
        raise ImproperlyConfigured(error.detail) from None
    if not (Checkpoint.objects.exists() or Rotation.objects.exists()):
        first_signer, _ = Fingerprint.objects.get_or_create(name=FIRST_SIGNING_KEY, defaults={"digest": public_key})
        if first_signer.digest != public_key:
            raise ImproperlyConfigured("This node's SAYSO_SIGNING_KEY is not the one that the first node started with.")


def get_node_secrets() -> dict[str, str]:
    values = {name: getattr(settings, setting) for name, setting in SECRET_SETTINGS.items()}
    return {**values, "signing_key": ",".join(key.secret for key in load_local_keys())}


@transaction.atomic
def accept_fingerprint(*, name: str, actor: Actor) -> bool:
    """Store this node's fingerprint for `name` as the required one. Return False if it already is."""
    if load_fingerprints().get(name) == compute_fingerprint(name):
        return False
    store_fingerprint(name)
    record_event("setting.accepted", actor=actor, subject=name)
    return True


def store_fingerprint(name: str) -> None:
    if name == STORAGE and not default_storage.exists(STORAGE_MARKER_FILE):
        default_storage.save(STORAGE_MARKER_FILE, ContentFile(secrets.token_hex(16).encode()))
    Fingerprint.objects.update_or_create(name=name, defaults={"digest": compute_fingerprint(name)})


def load_fingerprints() -> dict[str, str]:
    if Fingerprint._meta.db_table not in connection.introspection.table_names():  # Before the first migration.
        return {}
    return dict(Fingerprint.objects.exclude(name=FIRST_SIGNING_KEY).values_list("name", "digest"))


def compute_fingerprint(name: str) -> str:
    if name != STORAGE:
        value = getattr(settings, SECRET_SETTINGS[name]).encode()
    elif default_storage.exists(STORAGE_MARKER_FILE):
        with default_storage.open(STORAGE_MARKER_FILE) as marker:
            value = marker.read()
    else:
        return ""
    return hashlib.sha256(b"sayso fingerprint " + value).hexdigest()


def find_mismatches(ignored_names: Container[str] = ()) -> list[str]:
    stored = sorted(load_fingerprints().items())
    return [name for name, digest in stored if name not in ignored_names and digest != compute_fingerprint(name)]


def require_matching_fingerprints(ignored_names: Container[str] = ()) -> None:
    names = find_mismatches(ignored_names)
    reasons = []
    if secret_names := [name for name in names if name != STORAGE]:
        reasons.append(
            f"The database was set up with another {' and '.join(f'SAYSO_{name.upper()}' for name in secret_names)}. "
            "Give this node the values that `sayso node_secrets` prints on one that works, or printed for a backup. "
            f"To replace a secret on purpose, run `sayso accept {' '.join(secret_names)}`."
        )
    if STORAGE in names:
        reasons.append(
            "This node does not see the attachments that the others do. Give it the same SAYSO_STORAGE_URL, and check "
            "that a shared directory is mounted. To change it on purpose, run `sayso accept storage`."
        )
    if reasons:
        raise ImproperlyConfigured(" ".join(reasons))


def check_fingerprints(**_: object) -> list[checks.CheckMessage]:
    """Check fingerprints as a system check, since a command such as `erase` needs the right storage too."""
    try:
        require_matching_fingerprints()
    except DatabaseError:
        pass  # A command that needs the database reports this itself.
    except ImproperlyConfigured as error:
        return [checks.Error(str(error), id="sayso.E001")]
    return []
