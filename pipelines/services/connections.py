"""Stores connections with encrypted secrets, and decrypts and tests them."""

import json
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

from django.db import Error as DatabaseError
from django.db import transaction
from pydantic import SecretStr

from pipelines.access import Actor
from pipelines.connectors.base import Connection, mask_secrets
from pipelines.connectors.registry import get_connection_class
from pipelines.connectors.secret_store import DERIVED_KEY_PREFIX, SecretStore
from pipelines.errors import InvalidInputError, StepError, UnavailableError
from pipelines.models import Project, StoredConnection
from pipelines.services import audit
from pipelines.services.secret_key import create_cipher
from pipelines.validation import check_name, prefix_error_field, validate_model


class _DatabaseSecretStore(SecretStore):
    """Persists secrets under the connection's row lock, which `save_connection` takes too."""

    def __init__(self, stored_connection: StoredConnection) -> None:
        super().__init__(_decrypt_secrets(stored_connection))
        self.pk, self.name, self.options = stored_connection.pk, stored_connection.name, stored_connection.options

    @contextmanager
    def lock_secrets(self, required_options: Collection[str], timeout: timedelta) -> Iterator[dict[str, str]]:
        rows = StoredConnection.objects.filter(pk=self.pk)
        try:
            with transaction.atomic():
                # The caller makes requests while it holds the lock. If it freezes, PostgreSQL releases the lock.
                with transaction.get_connection().cursor() as cursor:
                    cursor.execute(
                        "SELECT set_config('idle_in_transaction_session_timeout', %s, true)",
                        [f"{min(timeout.total_seconds(), 86_400):.0f}s"],
                    )
                row = rows.select_for_update(no_key=True).first()
                if row is None or any(row.options.get(name) != self.options.get(name) for name in required_options):
                    raise StepError(f"The connection {self.name!r} was changed or deleted while it was in use.")
                self._replace_secrets(secrets := _decrypt_secrets(row))
                yield secrets
                if secrets != self.secrets:
                    self._replace_secrets(secrets)
                    rows.update(encrypted=_encrypt_secrets(secrets))
        except DatabaseError as error:
            raise StepError(f"Cannot store the tokens of the connection {self.name!r}: {error}") from None


def decrypt_connection(stored_connection: StoredConnection) -> Connection:
    store = _DatabaseSecretStore(stored_connection)
    connection = get_connection_class(stored_connection.kind).model_validate(
        stored_connection.options | _select_options(store.secrets)
    )
    connection.attach_secret_store(store)
    return connection


@transaction.atomic
def save_connection(
    actor: Actor, name: str, kind: str, options: Mapping[str, Any], projects: Iterable[Project] | None = None
) -> StoredConnection:
    """Create or update connection `name`. Secrets omitted from `options`, and `projects` if None, are unchanged."""
    actor.require_administrator("create or change a connection")
    stored_connection = StoredConnection.objects.select_for_update().filter(name=check_name(name, "name")).first()
    if stored_connection and stored_connection.kind != kind:
        raise InvalidInputError(
            f"The connection {name!r} is of kind {stored_connection.kind}. Delete it to use its name again.", "kind"
        )
    connection_class = get_connection_class(kind)
    stored_secrets = _select_options(_decrypt_secrets(stored_connection)) if stored_connection else {}
    try:
        connection = validate_model(connection_class, stored_secrets | dict(options))
    except InvalidInputError as error:
        raise prefix_error_field("options", error) from None
    secrets = {field: value.get_secret_value() for field, value in connection if isinstance(value, SecretStr)}
    stored_connection = stored_connection or StoredConnection(name=name, kind=kind)
    stored_connection.options = connection.model_dump(mode="json", exclude=set(secrets), exclude_defaults=True)
    stored_connection.encrypted = _encrypt_secrets(secrets)
    stored_connection.save()
    if projects is not None:
        stored_connection.projects.set(projects)
    project_names = ", ".join(stored_connection.projects.values_list("name", flat=True)) or "no project"
    audit.record_action(actor, "saved connection", stored_connection, detail=f"Given to {project_names}")
    return stored_connection


@transaction.atomic
def delete_connection(actor: Actor, stored_connection: StoredConnection) -> None:
    actor.require_administrator("delete a connection")
    audit.record_action(actor, "deleted connection", stored_connection)
    stored_connection.delete()


def try_connection(actor: Actor, stored_connection: StoredConnection) -> str:
    """Return a description of the server's response. Raise `UnavailableError` with the cause on failure."""
    actor.require_administrator("test a connection")
    connection = decrypt_connection(stored_connection)
    try:
        return mask_secrets(connection.test(), connection.list_secrets())
    except Exception as error:
        raise UnavailableError(mask_secrets(str(error), connection.list_secrets())) from None


def _select_options(secrets: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in secrets.items() if not key.startswith(DERIVED_KEY_PREFIX)}


def _encrypt_secrets(secrets: dict[str, str]) -> str:
    return create_cipher().encrypt(json.dumps(secrets).encode()).decode()


def _decrypt_secrets(stored_connection: StoredConnection) -> dict[str, str]:
    secrets: dict[str, str] = json.loads(create_cipher().decrypt(stored_connection.encrypted))
    return secrets
