"""The calendar schema of forms, the API and definition files. Imports neither Django nor services."""

import datetime as dt
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BeforeValidator, Field, field_validator, model_validator

from pipelines.errors import InvalidInputError
from pipelines.fields import Options, Texts
from pipelines.validation import Name
from schedules.timing.calendars import WEEKDAYS, Calendar
from schedules.timing.formatting import format_quantity, join_words

MAX_DATES = 10_000


def _parse_date(value: object) -> dt.date:
    try:
        return dt.date.fromisoformat(str(value).strip())
    except ValueError:
        raise InvalidInputError(f"{str(value)[:60]!r} is not a date. Write it like 2027-12-24.") from None


DateList = Annotated[
    list[Annotated[dt.date, BeforeValidator(_parse_date)]],
    Field(max_length=MAX_DATES),
    BeforeValidator(lambda value: [value] if isinstance(value, str | dt.date) else value),
    AfterValidator(lambda days: sorted(set(days))),
]


class CalendarDefinition(Options):
    """Which days are working days. Every project may use every calendar."""

    name: Name
    """The name by which schedules refer to it."""
    country: str = Field("", max_length=60)
    """Take this country's public holidays. An ISO code, such as `DE`, or its name."""
    subdivision: str = Field("", max_length=60)
    """Add those of a state or region of the country, such as `BY`."""
    market: str = Field("", max_length=20)
    """Take the closing days of a financial market, such as `NYSE` or `ECB`."""
    weekend: Texts = ["Saturday", "Sunday"]
    """The non-working days of the week."""
    holidays: DateList = []
    """Additional non-working dates."""
    working_days: DateList = []
    """Days that are worked even though they are a holiday or on the weekend."""

    @field_validator("country", mode="before")
    @classmethod
    def _restore_norway_code(cls, value: object) -> object:
        # YAML parses an unquoted NO as false, and ON as true.
        return "NO" if value is False else value

    @field_validator("subdivision", mode="before")
    @classmethod
    def _restore_ontario_code(cls, value: object) -> object:
        return "ON" if value is True else value

    @field_validator("weekend")
    @classmethod
    def _normalize_weekend(cls, names: list[str]) -> list[str]:
        days_by_alias = {alias.lower(): day for day in WEEKDAYS for alias in (day, day[:3])}
        for name in names:
            if name.strip().lower() not in days_by_alias:
                raise InvalidInputError(f"{name[:60]!r} is not a day of the week. Write it like Saturday or Sat.")
        return sorted({days_by_alias[name.strip().lower()] for name in names}, key=WEEKDAYS.index)

    @model_validator(mode="after")
    def _validate_calendar(self) -> Self:
        self.days.validate()
        return self

    @property
    def days(self) -> Calendar:
        lists = tuple(map(WEEKDAYS.index, self.weekend)), tuple(self.holidays), tuple(self.working_days)
        return Calendar(self.name, self.country, self.subdivision, self.market, *lists)

    @property
    def summary(self) -> str:
        region = "-".join(filter(None, (self.country, self.subdivision)))
        parts = [f"weekend {join_words(self.weekend)}" if self.weekend else "no weekend"]
        parts += [f"holidays of {source}" for source in (region, self.market) if source]
        overrides = (self.holidays, "own holiday"), (self.working_days, "extra working day")
        return "; ".join([*parts, *(format_quantity(len(days), noun) for days, noun in overrides if days)])

    def dump_options(self) -> dict[str, Any]:
        """Return the fields that differ from their defaults, as JSON values."""
        return self.model_dump(mode="json", exclude_defaults=True)
