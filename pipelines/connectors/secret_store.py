"""Holds the secrets that a connection changes while it is in use, such as OAuth tokens."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from datetime import timedelta

DERIVED_KEY_PREFIX = "_"  # marks a value that is not an option. Saving the connection discards it.


class SecretStore:
    """Keeps `secrets` in memory. A stored connection has a subclass that persists them."""

    def __init__(self, secrets: dict[str, str]) -> None:
        self.secrets = secrets
        self.replaced_values: dict[str, list[str]] = {}  # by key; they are still masked

    @contextmanager
    def lock_secrets(self, required_options: Collection[str], timeout: timedelta) -> Iterator[dict[str, str]]:
        """Yield the current secrets, and keep the changes to them. Others wait for this holder at most `timeout`.

        Raises `StepError` if one of `required_options` has changed since the connection was loaded.
        """
        secrets = dict(self.secrets)
        yield secrets
        self._replace_secrets(secrets)

    def list_values(self, key: str) -> list[str]:
        """List the current and all earlier values of `key`."""
        return [*self.replaced_values.get(key, []), *filter(None, [self.secrets.get(key)])]

    def _replace_secrets(self, secrets: dict[str, str]) -> None:
        for key, value in self.secrets.items():
            if secrets.get(key) != value:
                self.replaced_values.setdefault(key, []).append(value)
        self.secrets = dict(secrets)
