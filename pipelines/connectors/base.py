"""The base class of all connections. `SecretStr` fields are encrypted at rest and masked in all output."""

import json
from collections.abc import Iterable
from typing import ClassVar
from urllib.parse import quote, quote_plus

from pydantic import ConfigDict, SecretStr

from pipelines.connectors.secret_store import SecretStore
from pipelines.errors import StepError
from pipelines.fields import Options

UNTRUSTED_CERTIFICATE_HINT = (
    "To trust a private certificate, set the connection's `ca_file`. "
    "To skip the check, set `verify_certificate` to false."
)
MAX_ERROR_CHARACTERS = 2000


def mask_secrets(text: str, secrets: Iterable[str]) -> str:
    for secret in sorted(filter(None, secrets), key=len, reverse=True):
        text = text.replace(secret, "***")
    return text


def reveal_secret(secret: SecretStr | None) -> str:
    return secret.get_secret_value() if secret else ""


class Connection(Options):
    model_config = ConfigDict(hide_input_in_errors=True)

    kind: ClassVar[str]
    label: ClassVar[str]

    def list_secrets(self) -> list[str]:
        """List the strings to mask in logs, errors and pages, including their URL, JSON and `repr` encodings."""
        encoded_forms = (
            form
            for secret in self.list_plain_secrets()
            for form in (
                secret,
                quote(secret, safe=""),
                quote(secret),
                quote_plus(secret),
                *_list_escaped_forms(secret),
            )
        )
        return [form for form in dict.fromkeys(encoded_forms) if form]

    def list_plain_secrets(self) -> list[str]:
        """List the values of the secret fields. Subclasses add the values that their protocol derives from them."""
        return [value.get_secret_value() for _, value in self if isinstance(value, SecretStr)]

    def mask_secrets(self, text: str) -> str:
        return mask_secrets(text, self.list_secrets())

    def create_error(self, message: str, error_class: type[StepError] = StepError) -> StepError:
        """Create an error with secrets in `message` masked. Raise it `from None`, because the cause is unmasked."""
        return error_class(self.mask_secrets(message)[:MAX_ERROR_CHARACTERS])

    def attach_secret_store(self, store: SecretStore) -> None:
        """Receive the store that persists this connection's secrets. Only a connection that changes them keeps it."""

    def test(self) -> str:
        """Connect to the service and describe its response, or raise `StepError`."""
        raise NotImplementedError


def _list_escaped_forms(secret: str) -> tuple[str, ...]:
    json_escaped = json.dumps(secret)[1:-1]
    return json_escaped, json_escaped.replace("/", "\\/"), repr(secret)[1:-1]
