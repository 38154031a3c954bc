"""django-celery-beat's pages: themed, for Administrators alone, and written to the audit log."""

from collections.abc import Callable
from typing import Any, cast

from django.contrib import admin, messages
from django.contrib.auth.models import User
from django.db.models import Model, QuerySet
from django.http import HttpRequest
from django_celery_beat import admin as stock
from django_celery_beat import models
from kombu.exceptions import OperationalError
from unfold.admin import ModelAdmin
from unfold.widgets import UnfoldAdminSelectWidget, UnfoldAdminTextInputWidget

from pipelines.access import Actor
from pipelines.services import audit

SCHEDULES = (models.IntervalSchedule, models.CrontabSchedule, models.ClockedSchedule)


def _record(request: HttpRequest, verb: str, row: Model, detail: str = "") -> None:
    actor = Actor(cast(User, request.user), "admin")
    audit.record_action(actor, f"{verb} {row._meta.verbose_name}", row, detail=detail)


class Audited(ModelAdmin):
    def has_module_permission(self, request: HttpRequest, obj: Model | None = None) -> bool:
        return bool(getattr(request.user, "is_superuser", False))

    has_view_permission = has_add_permission = has_change_permission = has_delete_permission = has_module_permission

    def save_model(self, request: HttpRequest, obj: Model, form: Any, change: bool) -> None:
        super().save_model(request, obj, form, change)
        _record(request, "changed" if change else "created", obj, ", ".join(form.changed_data) if change else "")

    def log_deletions(self, request: HttpRequest, queryset: QuerySet[Any]) -> Any:
        for row in queryset:
            _record(request, "deleted", row)
            # A schedule takes its tasks with it.
            for task in row.periodictask_set.all() if isinstance(row, SCHEDULES) else ():
                _record(request, "deleted", task)
        return super().log_deletions(request, queryset)


def _audited(verb: str, stock_action: Any) -> Callable[..., None]:
    def act(self: ModelAdmin, request: HttpRequest, queryset: QuerySet[Any]) -> None:
        tasks = list(queryset)
        try:
            stock_action(self, request, queryset)
        except OperationalError:
            messages.error(request, "Redis cannot be reached, so the tasks could not be sent.")
            return
        for task in tasks:
            _record(request, verb, task)

    return admin.action(act, permissions=["change"], description=stock_action.short_description)


class TaskSelect(UnfoldAdminSelectWidget, stock.TaskSelectWidget):
    pass


class TaskForm(stock.PeriodicTaskForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["task"].widget = UnfoldAdminTextInputWidget()
        self.fields["regtask"].widget = TaskSelect()


class TaskAdmin(Audited, stock.PeriodicTaskAdmin):
    form = TaskForm
    # The stock template adds an inline script, which the content security policy forbids.
    change_form_template = None
    date_hierarchy = None
    list_display = ("name", "task", "scheduler", "enabled", "last_run_at", "total_run_count")
    list_filter = ()
    readonly_fields = ("last_run_at",)
    fieldsets = (
        stock.PeriodicTaskAdmin.fieldsets[0],
        ("Schedule", {"fields": ("interval", "crontab", "clocked", "start_time", "last_run_at", "one_off")}),
        *stock.PeriodicTaskAdmin.fieldsets[2:],
    )
    actions = ("enable_tasks", "disable_tasks", "run_tasks")
    enable_tasks = _audited("enabled", stock.PeriodicTaskAdmin.enable_tasks)
    disable_tasks = _audited("disabled", stock.PeriodicTaskAdmin.disable_tasks)
    run_tasks = _audited("ran", stock.PeriodicTaskAdmin.run_tasks)


def register() -> None:
    """In place of the stock pages, which registered themselves on import."""
    admin.site.unregister([models.PeriodicTask, models.SolarSchedule, *SCHEDULES])
    admin.site.register(models.PeriodicTask, TaskAdmin)
    admin.site.register(SCHEDULES, Audited)
