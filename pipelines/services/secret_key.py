"""The secret key: checking that it is this database's own, and encrypting with it."""

import base64
from typing import TYPE_CHECKING

from django.conf import settings
from django.db import ProgrammingError
from django.utils.crypto import salted_hmac

from pipelines.errors import UnavailableError
from pipelines.models import Installation

if TYPE_CHECKING:
    from cryptography.fernet import Fernet


def _derived_key(purpose: str) -> bytes:
    return salted_hmac(f"pipebeat.{purpose}", "", algorithm="sha256").digest()


def check_secret_key() -> None:
    """Record the key's fingerprint the first time, and refuse any other key after that."""
    if not settings.PIPEBEAT_HAS_SECRET_KEY:
        raise UnavailableError("There is no secret key. Set PIPEBEAT_SECRET_KEY to this installation's key.")
    fingerprint = _derived_key("fingerprint").hex()
    try:
        installation, _ = Installation.objects.get_or_create(pk=1)
    except ProgrammingError:
        raise UnavailableError("The database has not been set up. Run `pipebeat migrate`.") from None
    if not installation.key_fingerprint:
        Installation.objects.filter(key_fingerprint="").update(key_fingerprint=fingerprint)
        installation.refresh_from_db()
    if installation.key_fingerprint != fingerprint:
        raise UnavailableError("This database belongs to another secret key. Set PIPEBEAT_SECRET_KEY to that key.")


def create_cipher() -> "Fernet":
    from cryptography.fernet import Fernet

    return Fernet(base64.urlsafe_b64encode(_derived_key("connections")))
