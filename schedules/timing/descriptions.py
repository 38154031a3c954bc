"""A rule in plain English. Cron is described from the values that fire it, never from its text."""

from collections.abc import Sequence
from datetime import datetime
from itertools import pairwise
from zoneinfo import ZoneInfo

from schedules.timing.calendars import WEEKDAYS
from schedules.timing.cron import Cron, Dates, MonthDay, Weekday, parse_cron
from schedules.timing.formatting import (
    date_and_time,
    every,
    format_quantity,
    join_words,
    month_name,
    ordinal,
    ranges,
    time_of_day,
)
from schedules.timing.spec import ELAPSED_UNITS, TimingSpec, parse_every, parse_time
from schedules.timing.zones import DAY, EPOCH, LAST_YEAR, SECOND, offset_at, to_date

_MOST_TIMES_LISTED = 6
_NTH = {1: "first", 2: "second", 3: "third", 4: "fourth", 5: "fifth", -1: "last"}


def describe(spec: TimingSpec, zone: ZoneInfo) -> str:
    def wall(moment: datetime) -> int:
        instant = (moment - EPOCH) // SECOND
        return instant + offset_at(instant, zone)

    if spec.cron:
        text = _cron(parse_cron(spec.cron))
    elif spec.once:
        text = f"once, on {date_and_time(wall(spec.once))}"
    elif spec.every and spec.start:
        text = _interval(*parse_every(spec.every), wall(spec.start))
    else:
        nth = spec.working_day or 0
        which = _NTH[nth] if abs(nth) == 1 else ordinal(nth) if nth > 0 else f"{ordinal(-nth)} to last"
        text = f"monthly on the {which} working day at {time_of_day(parse_time(spec.at))}"
    if spec.skips_days_off:
        text += ", on working days only"
    elif spec.move:
        text += f", moved to the {spec.non_working_days} working day when needed"
    if spec.calendar:
        text += f" ({spec.calendar.name})"
    if spec.start:
        text += f", from {date_and_time(wall(spec.start))}"
    if spec.end and spec.end.year <= LAST_YEAR:
        text += f", until {date_and_time(wall(spec.end))}"
    return text[0].upper() + text[1:]


def _interval(count: int, unit: str, anchor: int) -> str:
    text, day = every(count, unit), to_date(anchor // DAY)
    if unit in ELAPSED_UNITS:
        return text
    if unit == "week":
        text += f" on {WEEKDAYS[day.weekday()]}"
    if unit == "month":
        text += f" on the {ordinal(day.day)}" + (" (or the last day of a shorter month)" if day.day > 28 else "")
    return f"{text} at {time_of_day(anchor)}"


def _cron(cron: Cron) -> str:
    dates = cron.dates
    years = f", in {join_words(ranges(dates.years))}" if dates.years else ""
    months = "" if len(dates.months) == 12 else join_words(ranges(dates.months, month_name))
    weekly = not dates.days and not any(weekday.nth for weekday in dates.weekdays)
    frequency = _frequency(cron)
    times = "" if frequency else f"at {join_words(map(time_of_day, cron.times))}"
    if weekly:
        days, months = _weekdays(dates.weekdays), months and f" in {months}"
        if frequency:
            return f"{frequency}{days and ' on ' + _weekdays(dates.weekdays, suffix='s')}{months}{years}"
        return f"{f'every {days}' if days else 'daily'}{months} {times}{years}"
    days = _days(dates, months)
    if frequency:
        return f"{frequency}, on {days}{years}"
    if len(dates.days) + len(dates.weekdays) == 1 and not years:
        if len(dates.months) == 1:
            return f"yearly on {days} {times}"
        if not months:
            return f"monthly on {days.removesuffix(' of the month')} {times}"
    return f"on {days} {times}{years}"


def _frequency(cron: Cron) -> str:
    """How often it fires within a day, or nothing where the times are few enough to list."""
    seconds, minutes, hours = cron.seconds, cron.minutes, cron.hours
    first, last = cron.times[0], cron.times[-1]
    span = f"from {time_of_day(first)} to {time_of_day(last)}"
    if len(cron.times) <= _MOST_TIMES_LISTED:
        return ""
    if len(seconds) == len(minutes) == 1 and (step := _step(hours)):
        if first >= 3600 or len(hours) * step != 24:
            return f"{every(step, 'hour')} {span}"
        text = "hourly" if step == 1 else every(step, "hour")
        past = [
            format_quantity(count, unit) for count, unit in ((minutes[0], "minute"), (seconds[0], "second")) if count
        ]
        return f"{text} at {join_words(past)} past" if past else text

    second_step, minute_step = _even_step(seconds), _even_step(minutes)
    at_seconds = "" if seconds == (0,) else _at("second", seconds)
    if second_step and len(minutes) == 60:
        text = every(second_step, "second")
    elif len(hours) == len(seconds) == 1 and (step := _step(minutes)):
        text = every(step, "minute")
    elif minute_step:
        text = f"{every(minute_step, 'minute')} {at_seconds}".strip()
    else:
        text = _at("minute", minutes)
        if at_seconds:
            text = f"{every(second_step, 'second') if second_step else at_seconds} of {text.removeprefix('at ')}"
        text += " of every hour"
    if len(hours) == 24:
        return text
    if hours[-1] - hours[0] == len(hours) - 1:
        return f"{text} {span}"
    return f"{text.removesuffix(' of every hour')} in hours {join_words(ranges(hours))}"


def _at(unit: str, values: Sequence[int]) -> str:
    return f"at {unit}{'s' if len(values) > 1 else ''} {join_words(ranges(values))}"


def _step(values: Sequence[int]) -> int:
    gaps = {later - earlier for earlier, later in pairwise(values)}
    return gaps.pop() if len(gaps) == 1 else 0


def _even_step(values: Sequence[int]) -> int:
    """The step of minutes or seconds that start at zero and keep their rhythm past 59, else 0."""
    step = _step(values)
    return step if values[0] == 0 and step * len(values) == 60 else 0


def _weekdays(weekdays: Sequence[Weekday], conjunction: str = "and", suffix: str = "") -> str:
    numbers = sorted((weekday.number - 1) % 7 for weekday in weekdays)
    if numbers == [0, 1, 2, 3, 4]:
        return f"weekday{suffix}"
    return join_words((WEEKDAYS[number] + suffix for number in numbers), conjunction) if numbers else ""


def _days(dates: Dates, months: str) -> str:
    numbers = [day.number for day in dates.days if day.number > 0 and not day.nearest_weekday]
    if len(numbers) == len(dates.days) == len(dates.months) == 1 and not dates.weekdays:
        return f"{numbers[0]} {months}"
    days = ranges(numbers, ordinal) + [_month_day(day) for day in dates.days if day.number <= 0 or day.nearest_weekday]
    weekly = [weekday for weekday in dates.weekdays if not weekday.nth]
    nths = [f"{_NTH[day.nth]} {WEEKDAYS[day.number - 1]}" for day in dates.weekdays if day.nth]
    where = months or "the month"
    if days and dates.weekdays and not dates.either:
        kinds = ([f"a {_weekdays(weekly, 'or')}"] if weekly else []) + [f"the {nth}" for nth in nths]
        return f"the {join_words(days)} of {where} when that is {join_words(kinds, 'or')}"
    text = " and ".join(f"the {join_words(names)} of {where}" for names in (days, nths) if names)
    return f"{text} and every {_weekdays(weekly)}{months and f' in {months}'}" if weekly else text


def _month_day(day: MonthDay) -> str:
    if day.number > 0:
        return f"weekday nearest the {ordinal(day.number)}"
    if day.number == 0:
        return "last weekday" if day.nearest_weekday else "last day"
    return f"{'weekday nearest the ' if day.nearest_weekday else ''}{ordinal(1 - day.number)} to last day"
