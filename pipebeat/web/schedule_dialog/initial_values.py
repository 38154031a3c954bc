"""From a schedule to the text in its controls. reading.py goes the other way."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, timedelta
from typing import Any

from django.utils import timezone
from django.utils.crypto import salted_hmac

from pipebeat.web.schedule_dialog.controls import MONDAY_TO_FRIDAY
from pipelines.durations import format_duration, parse_amount
from pipelines.errors import InvalidInputError
from pipelines.steps.placeholders import as_text
from schedules.columns import build_schedule_definition
from schedules.definition import ScheduleDefinition
from schedules.models import Schedule
from schedules.timing.presets import match_preset

Values = dict[str, Any]


def new_controls() -> Values:
    """Daily at nine, in the viewer's zone."""
    next_hour = timezone.localtime(timezone.now() + timedelta(hours=1)).replace(minute=0, second=0)
    return {
        **{"mode": "calendar", "timezone": timezone.get_current_timezone_name(), "enabled": "on"},
        **{"frequency": "day", "minute": "0", "time": "09:00", "weekdays": ["1"], "month": "1", "day": "1"},
        **{"counting": "day", "working_day": "1", "first_run": _moment(next_hour)},
        **{"interval": "day", "every": "30", "every_unit": "minute", "require": "any", "outcome": "succeeded"},
        **{"tolerance": "5", "tolerance_unit": "minute", "jitter_unit": "minute", "within_unit": "hour"},
        **{"overlap": "queue_one", "catch_up": "latest", "non_working_days": "skip"},
    }


def controls_of(schedule: Schedule) -> Values:
    """The controls that the schedule has no use for are as for a new schedule."""
    stored = build_schedule_definition(schedule)
    copied = ("timezone", "require", "outcome", "overlap", "catch_up", "ready_by", "notify", "description")
    values = new_controls() | {field: getattr(stored, field) for field in copied}
    values |= {
        "name": schedule.name,
        "enabled": _ticked(schedule.enabled),
        "was_enabled": str(schedule.enabled),
        "based_on": salted_hmac("schedule", stored.model_dump_json(exclude={"enabled"})).hexdigest(),
        "strict": _ticked(stored.tolerance),
        "notify_on_failure": _ticked(stored.notify_on_failure),
        "calendar": stored.calendar or (MONDAY_TO_FRIDAY if stored.non_working_days else ""),
        "non_working_days": stored.non_working_days or "skip",
        "start": _moment(stored.start),
        "end": _moment(stored.end),
        "wait_for" if schedule.is_timed else "after": ",".join(
            str(link.pipeline_id) for link in schedule.upstream_links
        ),
    }
    for field in ("tolerance", "jitter", "within"):
        if (length := getattr(stored, field)) is not None:
            values |= _amount(field, format_duration(length))
    return values | _timing(stored) | _parameters(stored.params)


def _timing(stored: ScheduleDefinition) -> Values:
    if stored.cron:
        return _calendar(stored.cron)
    if stored.working_day:
        day = str(stored.working_day)
        return {"frequency": "month", "counting": "working", "working_day": day, "time": stored.at or "00:00"}
    if stored.once:
        return {"mode": "interval", "just_once": "on", "first_run": _moment(stored.once)}
    if not stored.every:
        return {"mode": "after"}
    values = {"mode": "interval", "first_run": _moment(stored.start), "start": "", "interval": "custom", "every": ""}
    with suppress(InvalidInputError):  # a schedule that was set aside must still open for repair
        values |= _amount("every", stored.every)
        if values["every"] == "1" and values["every_unit"] in ("day", "week", "month"):
            values["interval"] = values["every_unit"]
    return values


def _calendar(cron: str) -> Values:
    shown = {"cron": " ".join(cron.split())}
    if (preset := match_preset(cron)) is None:
        return shown | {"manual": "on", "show_cron": "on"}
    values: Values = {"frequency": str(preset.step) if preset.frequency == "minutes" else preset.frequency}
    values |= {field: str(getattr(preset, field)) for field in ("minute", "day", "month")}
    if preset.frequency not in ("minutes", "hour"):
        values["time"] = f"{preset.hour:02}:{preset.minute:02}"
    if preset.weekdays:
        values["weekdays"] = list(map(str, preset.weekdays))
    return shown | values


def _parameters(given: Mapping[str, Any]) -> Values:
    # A browser takes the line breaks out of a one-line control.
    texts = {name: as_text(value).replace("\r", "").replace("\n", "") for name, value in given.items()}
    texts |= {name: "yes" if value else "no" for name, value in given.items() if isinstance(value, bool)}
    return {f"params.{name}": text for name, text in texts.items()}


def _amount(field: str, text: str) -> Values:
    count, unit = parse_amount(text)
    return {field: str(count), f"{field}_unit": unit}


def _moment(moment: date | None) -> str:
    if not isinstance(moment, datetime):
        return ""
    return moment.replace(tzinfo=None).isoformat(timespec="seconds" if moment.second else "minutes")


def _ticked(value: object) -> str:
    return "on" if value else ""
