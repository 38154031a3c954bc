"""From the text in the controls to a schedule's options. Controls that are out of sight are ignored."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from datetime import date
from typing import Any

from pipebeat.web.schedule_dialog.controls import MONDAY_TO_FRIDAY
from pipelines.errors import InvalidInputError
from schedules.definition import ScheduleDefinition, parse_timestamp
from schedules.timing.cron import parse_cron_zone
from schedules.timing.presets import Preset, to_cron
from schedules.timing.spec import parse_time

Options = dict[str, Any]

# What controls cannot show to the letter (`90m`, Quartz, the second 02:30 of a night), and what each is read with.
INEXACT = {
    **dict.fromkeys(("cron", "every", "at", "description", "notify", "tolerance", "jitter", "within"), ()),
    **dict.fromkeys(("once", "start", "end"), ("timezone",)),
    **dict.fromkeys(("calendar", "non_working_days"), ("calendar", "non_working_days")),
}


class Reading:
    def __init__(self, values: Mapping[str, Any]) -> None:
        self.values = values

    def __getitem__(self, control: str) -> str:
        return str(self.values.get(control) or "").strip()

    def options(self) -> Options:
        """All but the upstreams and the switch. Raises `InvalidInputError` with the control at fault."""
        options = {
            "name": self["name"] or None,
            "description": "\n".join(self["description"].splitlines()),
            "timezone": self["timezone"],
            "start": None if self.repeats_at_interval else self.moment("start"),
            "end": self.moment("end"),
            "notify_on_failure": bool(self["notify_on_failure"]),
            "notify": sorted(self.values.get("notify") or []),
            "ready_by": self["ready_by"],
            "params": {
                control.removeprefix("params."): text
                for control, text in self.values.items()
                if control.startswith("params.") and text
            },
        }
        options |= self.after() if self["mode"] == "after" else self.timed()
        if not options["timezone"]:
            raise InvalidInputError("Choose a time zone.", "timezone")
        return options

    @property
    def repeats_at_interval(self) -> bool:
        return self["mode"] == "interval" and not self["just_once"]

    def after(self) -> Options:
        if not self["after"]:
            raise InvalidInputError("Select at least one pipeline to run after.", "after")
        within = self.amount("within") if self["require"] == "all" else None
        return {"require": self["require"], "outcome": self["outcome"], "within": within}

    def timed(self) -> Options:
        if self["strict"] and not self["tolerance"]:
            raise InvalidInputError("Say how late a run may start.", "tolerance")
        return {
            **(self.interval() if self["mode"] == "interval" else self.calendar()),
            "tolerance": self.amount("tolerance") if self["strict"] else None,
            "jitter": self.amount("jitter"),
            "overlap": self["overlap"],
            "catch_up": self["catch_up"],
            "calendar": None if self["calendar"] in ("", MONDAY_TO_FRIDAY) else self["calendar"],
            "non_working_days": self["non_working_days"] if self["calendar"] else None,
        }

    def interval(self) -> Options:
        first = self.moment("first_run")
        if self["just_once"]:
            if first is None:
                raise InvalidInputError("Choose the date and time of the run.", "first_run")
            return {"once": first}
        every = self.amount("every") if self["interval"] == "custom" else f"1 {self['interval']}"
        if every is None:
            raise InvalidInputError("Say how long the interval is.", "every")
        return {"every": every, "start": first}

    def calendar(self) -> Options:
        if self["manual"]:
            if not self["cron"]:
                raise InvalidInputError("Type a cron expression, or use the controls again.", "cron")
            return {"cron": self["cron"], "timezone": parse_cron_zone(self["cron"]) or self["timezone"]}
        frequency = self["frequency"]
        if frequency.isdecimal():
            return {"cron": to_cron(Preset("minutes", step=_number(frequency)))}
        if frequency == "hour":
            return {"cron": to_cron(Preset("hour", minute=_number(self["minute"])))}
        if not self["time"]:
            raise InvalidInputError("Choose a time of day.", "time")
        with _blaming("time"):
            seconds = parse_time(self["time"])
        if frequency == "month" and self["counting"] == "working":
            return {
                "working_day": self["working_day"],
                "at": f"{seconds // 3600}:{seconds // 60 % 60:02}:{seconds % 60:02}",
            }
        preset = Preset(
            frequency,
            hour=seconds // 3600,
            minute=seconds // 60 % 60,
            weekdays=tuple(map(_number, self.values.get("weekdays") or [])),
            day="last" if self["day"] == "last" else _number(self["day"]),
            month=_number(self["month"]),
        )
        return {"cron": to_cron(preset)}

    def moment(self, control: str) -> date | None:
        with _blaming(control):
            return parse_timestamp(self[control]) if self[control] else None

    def amount(self, control: str) -> str | None:
        if not self[control]:
            return None
        if not self[control].isdecimal():
            raise InvalidInputError(f"{self[control][:20]!r} is not a whole number.", control)
        return f"{self[control]} {self[f'{control}_unit']}s"


def keep_untouched(now: Reading, opened: Reading, stored: ScheduleDefinition) -> Options:
    """The options, with the stored value wherever the controls still say what they said when they were opened."""
    options = now.options()
    try:
        before = opened.options()
    except InvalidInputError:
        return options
    kept = {
        field: getattr(stored, field)
        for field, companions in INEXACT.items()
        if field in options and all(options.get(key) == before.get(key) for key in (field, *companions))
    }
    if now["manual"] != opened["manual"]:
        kept.pop("cron", None)  # what is typed by hand is saved as typed
    params = options["params"] | {
        name: value
        for name, value in stored.params.items()
        if options["params"].get(name) == before["params"].get(name)
    }
    return options | kept | {"params": params}


def _number(text: str) -> int:
    """-1, which no control offers, stands for anything else."""
    return int(text) if text.isdecimal() and len(text) < 10 else -1


@contextmanager
def _blaming(control: str) -> Iterator[None]:
    try:
        yield
    except InvalidInputError as error:
        raise InvalidInputError(str(error), control) from None
