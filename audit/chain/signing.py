"""The Ed25519 keys available to this process, and the log's current signing key."""

import os
import tempfile
from functools import lru_cache
from hashlib import sha256
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey
from django.conf import settings
from django.utils.translation import gettext as _

from audit.models import Checkpoint, Rotation
from common.db.statements import PreparedQuery
from common.exceptions import UnavailableError

_LAST_ROTATION_QUERY = PreparedQuery(lambda: Rotation.objects.order_by("-id").values_list("new")[:1])
_FIRST_SIGNER_QUERY = PreparedQuery(lambda: Checkpoint.objects.order_by("last").values_list("key")[:1])


class SigningKey:
    def __init__(self, secret: str) -> None:
        self.secret = secret
        self._private_key = Ed25519PrivateKey.from_private_bytes(sha256(secret.encode()).digest())
        self.public = self._private_key.public_key().public_bytes_raw().hex()

    def sign(self, message: bytes) -> str:
        return self._private_key.sign(message).hex()


@lru_cache(maxsize=2)
def _parse_keys(text: str) -> list[SigningKey]:
    return [SigningKey(secret.strip()) for secret in text.split(",")]


def get_key_file() -> Path | None:
    return None if os.environ.get("SAYSO_SIGNING_KEY") else settings.SAYSO_DATA_DIR / "signing_key"


def load_local_keys() -> list[SigningKey]:
    """Return this server's keys, oldest first. There are two during a rotation."""
    # The file is read at each use, so that a rotation reaches running processes.
    return _parse_keys(path.read_text() if (path := get_key_file()) else os.environ["SAYSO_SIGNING_KEY"])


def get_public_key() -> str:
    """Return the public key that the log is currently signed with."""
    rows = _LAST_ROTATION_QUERY.fetch_rows() or _FIRST_SIGNER_QUERY.fetch_rows()
    return rows[0][0] if rows else load_local_keys()[0].public


def find_local_key(public_key: str) -> SigningKey | None:
    return next((key for key in load_local_keys() if key.public == public_key), None)


def get_signing_key() -> SigningKey:
    if key := find_local_key(public_key := get_public_key()):
        return key
    detail = _(
        "The log is signed with the key %s, which this server does not hold. Restore the signing_key file or "
        "SAYSO_SIGNING_KEY. If the key is gone for good, run: sayso signing_key --rotate --lost"
    )
    raise UnavailableError(detail % public_key, code="no_signing_key")


def write_key_file(path: Path, keys: list[SigningKey]) -> None:
    """Replace the file at `path` atomically."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as temporary_file:
        temporary_file.write(",".join(key.secret for key in keys))
        temporary_file.flush()
        os.fsync(temporary_file.fileno())
    os.replace(temporary_file.name, path)
