"""Django's initialization, for commands and for spawned processes."""

import gc
import os

from pipebeat.garbage_collection import pause_garbage_collection

SETTINGS_MODULE = "scheduler_project.settings"


def set_up_django() -> None:
    """Load the settings, the apps and the Celery app. Idempotent, and opens no database connection."""
    os.environ["DJANGO_SETTINGS_MODULE"] = SETTINGS_MODULE
    with pause_garbage_collection():
        import django
        from django.apps import apps

        if not apps.ready:
            django.setup()
            gc.freeze()  # Modules are never freed, so the collector need not traverse them.
