from getpass import getuser
from typing import Any

from django.contrib.auth.management.commands import changepassword

from pipelines.access import Actor
from pipelines.services import audit


class Command(changepassword.Command):
    """Django's command, extended to write an audit log entry."""

    def handle(self, *args: Any, **options: Any) -> str:
        output = super().handle(*args, **options)
        audit.record_action(Actor.system("cli"), "set the password of", options["username"] or getuser())
        return str(output)
