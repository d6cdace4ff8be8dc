"""Rotating the key that signs the log."""

import secrets

import msgspec
from django.db import transaction

from audit.chain import signing
from audit.chain.sealing import get_chain_head, seal_events
from audit.log import Actor, record_event
from audit.models import Rotation
from common.db.locks import acquire_advisory_locks
from common.exceptions import ConflictError
from sayso import logformat


def rotate_signing_key(*, actor: Actor, lost: bool = False) -> str:
    """Change to a new key and return its public key. Both keys sign the rotation, so trust in one covers the other.

    With `lost`, the old key is unavailable and only the new one signs.
    """
    key_file = signing.get_key_file()
    with transaction.atomic():
        acquire_advisory_locks("chain")
        old_public_key = signing.get_public_key()
        old_key = signing.find_local_key(old_public_key) if lost else signing.get_signing_key()
        if lost and old_key:
            raise ConflictError("The current signing key is not lost: this server holds it. Omit --lost.")
        if old_key:
            seal_events()
        if key_file:
            new_key = signing.SigningKey(secrets.token_hex(32))
            signing.write_key_file(key_file, [*signing.load_local_keys(), new_key])  # Both, until the commit.
        elif (new_key := signing.load_local_keys()[-1]) is old_key:
            raise ConflictError(
                "The key comes from SAYSO_SIGNING_KEY. Set that to OLD,NEW on every node, where NEW is a fresh "
                "secret (openssl rand -hex 32), restart them, and run this again."
            )
        if Rotation.objects.filter(old=new_key.public).exists():
            raise ConflictError("The last key in SAYSO_SIGNING_KEY was retired. Replace it with a new secret.")
        head = get_chain_head()
        rotation = logformat.SignedRotation(head.seq, head.link, old_public_key, new_key.public)
        rotation.new_signature = new_key.sign(rotation.build_signed_message())
        rotation.old_signature = old_key.sign(rotation.build_signed_message()) if old_key else ""
        Rotation.objects.create(**msgspec.structs.asdict(rotation))
        facts = {"old": old_public_key, "new": new_key.public, "lost": lost}
        record_event("log.key_rotated", actor=actor, subject="log", facts=facts)
        seal_events()
    if key_file:
        with transaction.atomic():
            acquire_advisory_locks("chain")  # Another rotation may have followed this one.
            signing.write_key_file(key_file, [signing.get_signing_key()])
    return new_key.public
