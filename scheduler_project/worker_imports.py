"""The modules that define Celery tasks. A spawned pool process must set up Django before it imports them."""

import django
from django.apps import apps

if not apps.ready:
    django.setup()

import executions.tasks  # noqa: F401
import pipebeat.operations.retention  # noqa: F401
