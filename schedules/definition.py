"""The schedule schema of forms, the API and definition files. Imports neither Django nor services."""

import datetime as dt
from typing import Annotated, Any, Literal, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, field_validator, model_validator

from pipelines.errors import InvalidInputError
from pipelines.fields import Duration, Options, Texts
from pipelines.steps.parameters import Scalar
from pipelines.validation import Description, Name, check_name, check_text
from schedules.timing import zones
from schedules.timing.calendars import Calendar
from schedules.timing.cron import parse_cron_zone
from schedules.timing.spec import TimingSpec, parse_time
from schedules.timing.timing import compile_timing

KINDS = ("cron", "every", "once", "working_day", "after")
MAX_UPSTREAMS = 1000
MAX_YEAR = 9000
TIMED_ONLY_FIELDS = ("at", "calendar", "non_working_days", "wait_for", "tolerance", "catch_up", "overlap", "jitter")
DEPENDENCY_ONLY_FIELDS = ("require", "outcome", "within")


def parse_timestamp(value: object) -> dt.datetime | dt.date:
    if isinstance(value, dt.date):
        return value
    text = str(value).strip()
    try:
        return dt.date.fromisoformat(text) if len(text) <= len("2027-01-31") else dt.datetime.fromisoformat(text)
    except ValueError:
        raise InvalidInputError(f"{text[:60]!r} is not a date and time. Write it like 2027-01-31 09:00.") from None


def to_utc(value: dt.date, zone: str, *, end_of_day: bool = False, field: str = "") -> dt.datetime:
    """A naive time is local to `zone`. A date means its first second, or with `end_of_day` its last."""
    if not zones.FIRST_YEAR <= value.year <= MAX_YEAR:
        raise InvalidInputError(f"The year {value.year} is out of range ({zones.FIRST_YEAR} to {MAX_YEAR}).", field)
    if not isinstance(value, dt.datetime):
        value = dt.datetime.combine(value, dt.time(23, 59, 59) if end_of_day else dt.time())
    return value.astimezone(dt.UTC) if value.tzinfo else zones.localize_datetime(value, zones.get_zone(zone))


Timestamp = Annotated[
    dt.datetime | dt.date,
    BeforeValidator(parse_timestamp),
    WithJsonSchema({"type": "string", "examples": ["2027-01-31 09:00"]}),
]


class ScheduleDefinition(Options):
    """Set exactly one of `cron`, `every`, `once`, `working_day` and `after`."""

    name: Name | None = None
    """Identifies the schedule in a file, so that a change of its timing preserves its history."""
    description: Description = ""
    """A free-text note."""

    cron: str = Field("", max_length=1000)
    """Five fields of standard cron, or six or seven of Quartz."""
    every: str = Field("", max_length=40)
    """A fixed interval, such as `90 minutes` or `1 month`, counted from `start`, or else from now."""
    once: Timestamp | None = None
    """Run just once, at this time."""
    working_day: int | Literal["last"] | None = None
    """The nth working day of each month, or `last`."""
    at: str = Field("", max_length=8)
    """The time of day for `working_day`, such as `06:00`."""
    after: Texts = Field([], max_length=MAX_UPSTREAMS)
    """Run when these pipelines finish. Name one in another project as `PROJECT/NAME`."""

    timezone: str = "UTC"
    """An IANA zone, such as `Europe/Berlin`."""
    start: Timestamp | None = None
    """Nothing runs before this. For an interval it is the first run."""
    end: Timestamp | None = None
    """Nothing runs after this. A bare date includes that day."""
    calendar: Name | None = None
    """A business calendar. Without one, the working days are Monday to Friday."""
    non_working_days: Literal["skip", "next", "previous"] | None = None
    """Skip a slot on a non-working day (the default with a calendar), or move it to the next or previous one."""
    wait_for: Texts = Field([], max_length=MAX_UPSTREAMS)
    """Start at the slot, or as soon after it as these pipelines have succeeded for the same date."""

    require: Literal["any", "all"] = "any"
    """Whether one pipeline of `after` is enough, or each must have a new outcome for the same date."""
    outcome: Literal["succeeded", "failed", "finished"] = "succeeded"
    """Which outcome counts, after the last retry."""
    within: Duration | None = None
    """With `require: all`, match outcomes that are no further apart than this, instead of by date."""

    tolerance: Duration | None = None
    """The misfire grace time: a run that would start this late or later is skipped."""
    catch_up: Literal["latest", "all"] = "latest"
    """After an outage, run only the latest missed slot, or all of them (the latest 100)."""
    overlap: Literal["queue_one", "skip", "queue_all"] = "queue_one"
    """While its previous run is unfinished: queue only the newest slot, skip the slot, or queue every slot."""
    jitter: Duration | None = None
    """Delay each run by a constant offset of up to this, to spread schedules that share a slot."""
    params: dict[str, Scalar] = Field({}, max_length=100)
    """Values for the pipeline's parameters."""
    enabled: bool | None = None
    """A new schedule is enabled. If omitted, an existing schedule stays enabled or disabled."""

    notify_on_failure: bool = False
    """Alert on a failure, a missed strict slot, and the recovery."""
    notify: Texts = Field([], max_length=20)
    """Connections that also get its alerts."""
    ready_by: str = Field("", max_length=8)
    """Alert when this time of day, such as `07:00`, passes without a success."""

    @model_validator(mode="before")
    @classmethod
    def _infer_timezone(cls, values: Any) -> Any:
        if isinstance(values, dict) and isinstance(cron := values.get("cron"), str) and not values.get("timezone"):
            return values | {"timezone": parse_cron_zone(cron) or "UTC"}
        return values

    @field_validator("timezone")
    @classmethod
    def _normalize_timezone(cls, name: str) -> str:
        try:
            return zones.get_zone(name).key
        except InvalidInputError as error:
            raise InvalidInputError(str(error)) from None

    @field_validator("at", "ready_by")
    @classmethod
    def _normalize_time(cls, text: str) -> str:
        try:
            seconds = parse_time(text)
        except InvalidInputError as error:
            raise InvalidInputError(str(error)) from None
        return text.strip() and str(dt.time(seconds // 3600, seconds // 60 % 60, seconds % 60)).removesuffix(":00")

    @field_validator("after", "wait_for", "notify")
    @classmethod
    def _validate_names(cls, names: list[str]) -> list[str]:
        for name in names:
            for segment in name.split("/", 1):
                check_name(segment)
        return list(dict.fromkeys(names))

    @model_validator(mode="after")
    def _validate_combination(self) -> Self:
        selected_kinds = [kind for kind in KINDS if self._is_set(kind)]
        if len(selected_kinds) != 1:
            suffix = f", not {' and '.join(selected_kinds)}" if selected_kinds else ""
            raise InvalidInputError(
                f"A schedule needs exactly one of {', '.join(KINDS)}{suffix}.",
                selected_kinds[-1] if selected_kinds else "",
            )
        for field in TIMED_ONLY_FIELDS if self.after else DEPENDENCY_ONLY_FIELDS:
            if self._is_set(field):
                raise InvalidInputError(f"{field!r} cannot be combined with {selected_kinds[0]!r}.", field)
        if self.within and self.require != "all":
            raise InvalidInputError("'within' requires `require: all`.", "within")
        if self.catch_up == "all" and self.overlap == "skip":
            raise InvalidInputError("`catch_up: all` queues every slot, so `overlap: skip` contradicts it.", "overlap")
        for field in ("tolerance", "within"):
            if getattr(self, field) == dt.timedelta():
                raise InvalidInputError(f"The {field} must be at least one second.", field)
        check_text(self.cron, "cron")
        start, end = self.get_utc_timestamp("start"), self.get_utc_timestamp("end")
        if start and end and end < start:
            raise InvalidInputError(f"The end ({self.end}) is before the start ({self.start}).", "end")
        if not self.after and not self.calendar:
            compile_timing(self.to_spec(anchor=end or zones.EPOCH))
        return self

    def _is_set(self, field: str) -> bool:
        return bool(getattr(self, field) != _DEFAULTS[field])

    @property
    def kind(self) -> str:
        return next(kind for kind in KINDS if self._is_set(kind))

    @property
    def upstreams(self) -> list[str]:
        return self.after or self.wait_for

    def get_utc_timestamp(self, field: str) -> dt.datetime | None:
        """Return `field`, which is "once", "start" or "end", in UTC."""
        value = getattr(self, field)
        try:
            return to_utc(value, self.timezone, end_of_day=field == "end") if value else None
        except InvalidInputError as error:
            raise InvalidInputError(str(error), field) from None

    def to_spec(self, anchor: dt.datetime, calendar: Calendar | None = None) -> TimingSpec:
        """`anchor` is the first slot of an interval that has no start."""
        return TimingSpec(
            timezone=self.timezone,
            cron=self.cron,
            every=self.every,
            once=self.get_utc_timestamp("once"),
            start=self.get_utc_timestamp("start") or (anchor if self.every else None),
            end=self.get_utc_timestamp("end"),
            calendar=calendar,
            non_working_days=self.non_working_days or "",
            working_day=-1 if self.working_day == "last" else self.working_day,
            at=self.at,
        )

    def dump_options(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON values."""
        return self.model_dump(mode="json", exclude_defaults=True)


_DEFAULTS = {name: field.default for name, field in ScheduleDefinition.model_fields.items()}
