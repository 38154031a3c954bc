"""The dialog's controls. They only gather text: `ScheduleDefinition` checks it, as for every other interface."""

from calendar import day_name, month_name
from collections.abc import Iterable
from typing import Any

from django import forms
from django.contrib.humanize.templatetags.humanize import ordinal

from schedules.timing.presets import LAST_COMMON_DAY, MINUTE_STEPS

MONDAY_TO_FRIDAY = "/weekdays"  # no calendar can have this name
MOST_WORKING_DAYS = 23
UNITS = ("second", "minute", "hour", "day", "week", "month")
MODES = [
    ("calendar", "calendar_month", "Calendar"),
    ("interval", "timelapse", "Fixed interval"),
    ("after", "account_tree", "After selected pipelines finish"),
]
PRESETS = [
    *((f"Every {step} minutes", f"frequency={step}") for step in MINUTE_STEPS),
    ("Hourly", "frequency=hour"),
    ("Daily", "frequency=day"),
    ("Weekly", "frequency=week"),
    ("Monthly", "frequency=month"),
]


def text(label: str, help_text: str = "", **attributes: Any) -> forms.Field:
    return forms.CharField(label=label, help_text=help_text, required=False, widget=forms.TextInput(attributes))


def tick(label: str, help_text: str = "", **attributes: str) -> forms.Field:
    return forms.BooleanField(label=label, help_text=help_text, required=False, widget=forms.CheckboxInput(attributes))


def switch(label: str, help_text: str = "") -> forms.Field:
    return tick(label, help_text, **{"role": "switch", "class": "switch"})


def choice(
    label: str, options: Iterable[tuple[Any, str]], help_text: str = "", widget: Any = forms.Select
) -> forms.Field:
    return forms.CharField(label=label, help_text=help_text, required=False, widget=widget(choices=list(options)))


def unit(label: str, units: Iterable[str] = UNITS[:-1]) -> forms.Field:
    return choice(label, ((name, f"{name}s") for name in units))


def count(label: str, help_text: str = "") -> forms.Field:
    return text(label, help_text, inputmode="numeric", size=4)


def hidden() -> forms.Field:
    return forms.CharField(required=False, widget=forms.HiddenInput)


class Several(forms.MultipleChoiceField):
    widget = forms.CheckboxSelectMultiple

    def valid_value(self, value: str) -> bool:
        return True


class Controls(forms.Form):
    pipeline = text("Pipeline")
    mode = choice("Run it", ((mode, label) for mode, _, label in MODES), widget=forms.RadioSelect)
    timezone = text("Time zone")
    strict = tick("Strictly Timed", "Skips a run that cannot start in time.")
    tolerance = count("Tolerance")
    tolerance_unit = unit("Unit of the tolerance")
    enabled = switch("Enabled")
    was_enabled = hidden()
    based_on = hidden()

    frequency = choice(
        "Every",
        [
            *((step, f"{step} minutes") for step in MINUTE_STEPS),
            *((name, name.title()) for name in ("hour", "day", "week", "month", "year")),
        ],
    )
    minute = choice("Minutes past the hour", ((minute, f"{minute:02}") for minute in range(60)))
    time = text("Time of day", type="time")
    weekdays = Several(
        label="Days of the week",
        required=False,
        choices=[((number + 1) % 7, name) for number, name in enumerate(day_name)],
    )
    month = choice("Month", list(enumerate(month_name))[1:])
    counting = choice("Kind of day", [("day", "day"), ("working", "working day")])
    day = choice(
        "Day of the month",
        [*((day, str(day)) for day in range(1, LAST_COMMON_DAY + 1)), ("last", "last day")],
        f"1–{LAST_COMMON_DAY} (avoids months without day 29–31). For the end of the month, choose “last day”.",  # noqa: RUF001
    )
    working_day = choice(
        "Which working day",
        [*((day, str(ordinal(day))) for day in range(1, MOST_WORKING_DAYS + 1)), ("last", "last")],
        "Working days are Monday to Friday, or those of the business calendar on the Advanced tab.",
    )
    show_cron = tick("Show cron syntax")
    cron = text("Cron expression", spellcheck="false")
    manual = hidden()

    first_run = text("First run", type="datetime-local", step=1)
    just_once = tick("Just once")
    interval = choice(
        "Interval",
        [("day", "Daily"), ("week", "Weekly"), ("month", "Monthly"), ("custom", "Custom")],
        widget=forms.RadioSelect,
    )
    every = count("Number of units")
    every_unit = unit("Unit of the interval", UNITS)

    after = hidden()  # ids, with commas between
    require = choice("Any or all", [("any", "any"), ("all", "all")])
    outcome = choice(
        "Outcome", [("succeeded", "succeeded"), ("failed", "failed"), ("finished", "finished, either way")]
    )
    within = count("Within", "Leave it empty to match outcomes that are for the same day.")
    within_unit = unit("Unit of the time between outcomes")

    notify_on_failure = switch(
        "Notify on Failure",
        "Alerts you, in your inbox here, when a run fails or a strict one is missed, and on recovery.",
    )
    ready_by = text(
        "Ready by", "Alerts you when this time passes, in the schedule's zone, without a success.", type="time"
    )
    notify = Several(label="Also send its alerts to", required=False)

    name = text("Name", "Optional. Tells a pipeline's schedules apart.", maxlength=100)
    description = forms.CharField(label="Description", required=False, widget=forms.Textarea({"rows": 2}))
    overlap = choice(
        "Overlap with its last run",
        [("queue_one", "Keep the newest run waiting"), ("skip", "Skip the new run"), ("queue_all", "Keep all waiting")],
    )
    catch_up = choice(
        "Catch-up after an outage", [("latest", "Run only the latest missed"), ("all", "Run all that were missed")]
    )
    calendar = choice("Business calendar", [("", "None: any day will do"), (MONDAY_TO_FRIDAY, "Monday to Friday")])
    non_working_days = choice(
        "On a non-working day",
        [("skip", "Skip the run"), ("next", "Move to the next working day"), ("previous", "Move to the one before")],
    )
    wait_for = hidden()
    jitter = count("Jitter", "Starts later by a steady amount of up to this, to spread schedules that share a time.")
    jitter_unit = unit("Unit of the jitter")
    start = text("Start", "Nothing runs before this.", type="datetime-local")
    end = text("End", "Nothing runs after this.", type="datetime-local")
