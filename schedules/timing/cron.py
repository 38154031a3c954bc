"""Cron expressions, read into the sets of values that both fire a rule and describe it."""

import re
from array import array
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from typing import NamedTuple

from pipelines.errors import InvalidInputError
from schedules.timing import fields
from schedules.timing.days import month_shape
from schedules.timing.zones import get_zone

LONGEST = 1000
MACROS = {
    "@HOURLY": "0 * * * *",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@WEEKLY": "0 0 * * 0",
    "@MONTHLY": "0 0 1 * *",
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
}
_ZONE = re.compile(r"\s*(?:CRON_)?TZ=(\S*)", re.IGNORECASE)
# Between them, these years hold every month in every length, starting on every weekday.
_EVERY_KIND_OF_YEAR = range(2000, 2028)


class MonthDay(NamedTuple):
    """A day of the month. 0 is the last day and -2 is two days before it."""

    number: int
    nearest_weekday: bool = False

    def resolve(self, first_weekday: int, length: int) -> int | None:
        day = self.number if self.number > 0 else length + self.number
        if not 1 <= day <= length:
            return None
        weekday = (first_weekday + day - 1) % 7
        if self.nearest_weekday and weekday == 6:
            return day - 1 if day > 1 else day + 2
        if self.nearest_weekday and weekday == 0:
            return day + 1 if day < length else day - 2
        return day


class Weekday(NamedTuple):
    """A day of the week, from Sunday as 0. `nth` is 0 for each one in the month and -1 for the last."""

    number: int
    nth: int = 0

    def resolve(self, first_weekday: int, length: int) -> Sequence[int]:
        days = range(1 + (self.number - first_weekday) % 7, length + 1, 7)
        return days[-1:] if self.nth < 0 else days[self.nth - 1 : self.nth] if self.nth else days


@dataclass(frozen=True)
class Dates:
    """The day, month and year fields. An empty tuple of days, weekdays or years does not restrict."""

    days: tuple[MonthDay, ...]
    weekdays: tuple[Weekday, ...]
    either: bool
    months: tuple[int, ...]
    years: tuple[int, ...]

    def in_month(self, year: int, month: int) -> Sequence[int]:
        if month not in self.months or (self.years and year not in self.years):
            return ()
        shape = month_shape(year, month)
        if shape not in self._by_shape:
            self._by_shape[shape] = self._resolve(*shape)
        return self._by_shape[shape]

    @cached_property
    def _by_shape(self) -> dict[tuple[int, int], list[int]]:
        return {}

    def _resolve(self, first_weekday: int, length: int) -> list[int]:
        every = set(range(1, length + 1))
        days = {found for day in self.days if (found := day.resolve(first_weekday, length))} if self.days else every
        weekdays = {day for weekday in self.weekdays for day in weekday.resolve(first_weekday, length)}
        return sorted(days | weekdays if self.either else days & weekdays if self.weekdays else days)


@dataclass(frozen=True)
class Cron:
    seconds: tuple[int, ...]
    minutes: tuple[int, ...]
    hours: tuple[int, ...]
    dates: Dates
    # Whether it follows elapsed time through a clock change, rather than naming fixed times.
    elapsed: bool
    # The text of the second, minute, hour, day-of-month, month and day-of-week fields.
    words: tuple[str, ...] = field(compare=False)

    @property
    def times(self) -> Sequence[int]:
        """Seconds from midnight, in order."""
        return _times(self.hours, self.minutes, self.seconds)


def parse_cron_zone(text: str) -> str | None:
    """The zone that a leading `CRON_TZ=` names, properly spelt."""
    match = _ZONE.match(text)
    if not match:
        return None
    if not match[1]:
        raise InvalidInputError("CRON_TZ= needs a zone, as in CRON_TZ=Europe/Berlin.", "cron")
    try:
        return get_zone(match[1]).key
    except InvalidInputError as error:
        raise InvalidInputError(f"In CRON_TZ=, {error}", "cron") from None


@lru_cache(maxsize=16_384)
def parse_cron(text: str) -> Cron:
    if len(text) > LONGEST:
        raise InvalidInputError(f"A cron expression may have at most {LONGEST} characters.", "cron")
    if parse_cron_zone(text):
        text = _ZONE.sub("", text, count=1)
    words = text.upper().split()
    if len(words) == 1 and words[0].startswith("@"):
        if words[0] not in MACROS:
            raise InvalidInputError(f"{text.strip()} names no time. Use one of {', '.join(MACROS).lower()}.", "cron")
        words = MACROS[words[0]].split()
    if not 5 <= len(words) <= 7:
        raise InvalidInputError(
            "A cron expression has five fields (minute, hour, day of month, month, day of week), "
            f"or six or seven for Quartz (seconds first, year last). This has {len(words)}.",
            "cron",
        )
    quartz = len(words) > 5
    words = [f"*{word}" if word[0] == "/" else word for word in words] if quartz else ["0", *words]
    second, minute, hour, day, month, weekday, year = [*words, "*"][:7]
    try:
        return Cron(
            fields.SECOND.values(second),
            fields.MINUTE.values(minute),
            fields.HOUR.values(hour),
            _dates(day, month, weekday, year, quartz),
            elapsed=minute[0] == "*" or hour[0] == "*",
            words=(second, minute, hour, day, month, weekday),
        )
    except InvalidInputError as error:
        if len(words) == 6 and quartz:
            raise InvalidInputError(f"{error} Six fields are read as Quartz, with seconds first.", "cron") from None
        raise


@lru_cache(maxsize=4096)
def _times(hours: tuple[int, ...], minutes: tuple[int, ...], seconds: tuple[int, ...]) -> Sequence[int]:
    return array(
        "i", (hour * 3600 + minute * 60 + second for hour in hours for minute in minutes for second in seconds)
    )


@lru_cache(maxsize=4096)
def _dates(day: str, month: str, weekday: str, year: str, quartz: bool) -> Dates:
    days = set() if day in ("*", "?") else {found for term in day.split(",") for found in _month_days(term)}
    months = fields.MONTH.values(month)
    weekdays = set() if weekday in ("*", "?") else {w for term in weekday.split(",") for w in _weekdays(term, quartz)}
    years = () if year == "*" else fields.YEAR.values(year)
    if quartz and day == weekday == "?":
        raise InvalidInputError("Only one of the day-of-month and day-of-week fields may be '?'.", "cron")
    # As in crontab(5), a day field that starts with * narrows the other instead of adding to it.
    either = bool(days and weekdays) and day[0] != "*" and weekday[0] != "*"
    all_days = days.issuperset(map(MonthDay, range(1, 32)))
    all_weekdays = weekdays.issuperset(map(Weekday, range(7)))
    if quartz and days and weekdays and (either or not (all_days or all_weekdays)):
        raise InvalidInputError(
            "Quartz takes a day-of-month or a day-of-week, not both. Put '?' in one of them.", "cron"
        )
    if either and (all_days or all_weekdays):
        all_days = all_weekdays = True
        either = False
    dates = Dates(
        () if all_days else tuple(sorted(days, key=lambda found: (found.number <= 0, found))),
        () if all_weekdays else tuple(sorted(weekdays)),
        either,
        months,
        years,
    )
    if not any(dates.in_month(year, month) for year in years or _EVERY_KIND_OF_YEAR for month in months):
        day_field = f"day-of-month {day}" if days else f"day-of-week {weekday}"
        where = " or ".join(fields.MONTHS[month - 1] for month in months) + (f" of {year}" if years else "")
        raise InvalidInputError(f"This can never fire: there is no {day_field} in {where}.", "cron")
    return dates


def _month_days(term: str) -> list[MonthDay]:
    if match := re.fullmatch(r"L(?:-([0-9]+))?(W)?", term):
        if int(match[1] or 0) > 30:
            raise fields.MONTH_DAY.error(f"{term} is out of range. Count back 30 days at most.")
        return [MonthDay(-int(match[1] or 0), bool(match[2]))]
    if match := re.fullmatch(r"([0-9]+)W|W([0-9]+)", term):
        return [MonthDay(fields.MONTH_DAY.value(match[1] or match[2]), nearest_weekday=True)]
    return [MonthDay(number) for number in fields.MONTH_DAY.term(re.sub(r"-L\b", "-31", term))]


def _weekdays(term: str, quartz: bool) -> list[Weekday]:
    numbering = fields.QUARTZ_WEEKDAY if quartz else fields.WEEKDAY
    nth = 0
    if term == "L" and quartz:
        term = "SAT"
    elif match := re.fullmatch(r"L([0-9]|[A-Z]{3})|([0-9]|[A-Z]{3})L", term):
        term, nth = match[1] or match[2], -1
    elif match := re.fullmatch(r"([\w-]+)#(.*)", term):
        if match[2] not in ("1", "2", "3", "4", "5"):
            raise numbering.error(f"the number after # in {term!r} must be 1-5.")
        term, nth = match[1], int(match[2])
    return [Weekday(number - numbering.low, nth) for number in numbering.term(term)]
