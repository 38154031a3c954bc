from typing import Any

from django.contrib.auth.management.commands import createsuperuser
from django.contrib.auth.models import User

from pipelines.access import Actor
from pipelines.services import audit


class Command(createsuperuser.Command):
    """Django's command, extended to write an audit log entry."""

    def handle(self, *args: Any, **options: Any) -> None:
        super().handle(*args, **options)
        audit.record_action(Actor.system("cli"), "created account", User.objects.latest("pk"), detail="Administrator")
