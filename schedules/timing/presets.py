"""The common cadences that a form offers, to and from plain five-field cron."""

from dataclasses import dataclass

from pipelines.errors import InvalidInputError
from schedules.timing.cron import parse_cron, parse_cron_zone

FREQUENCIES = ("minutes", "hour", "day", "week", "month", "year")
MINUTE_STEPS = (15, 30)
LAST_COMMON_DAY = 28


@dataclass(frozen=True)
class Preset:
    """Fields that the frequency does not use are ignored. `weekdays` count from Sunday as 0; `day` may be "last"."""

    frequency: str
    step: int = 15
    minute: int = 0
    hour: int = 0
    weekdays: tuple[int, ...] = ()
    day: int | str = 1
    month: int = 1


def to_cron(preset: Preset) -> str:
    frequency = preset.frequency
    if frequency not in FREQUENCIES:
        raise InvalidInputError(f"{frequency!r} is not one of {', '.join(FREQUENCIES)}.", "frequency")
    if frequency == "minutes":
        if preset.step not in MINUTE_STEPS:
            raise InvalidInputError("Choose every 15 or every 30 minutes.", "step")
        return f"*/{preset.step} * * * *"
    minute = _number(preset.minute, 0, 59, "minute")
    hour = "*" if frequency == "hour" else _number(preset.hour, 0, 23, "hour")
    day = month = weekdays = "*"
    if frequency == "week":
        if not preset.weekdays:
            raise InvalidInputError("Choose at least one day of the week.", "weekdays")
        weekdays = ",".join(sorted({_number(weekday, 0, 6, "weekdays") for weekday in preset.weekdays}))
    if frequency in ("month", "year"):
        day = "L" if preset.day == "last" else _number(preset.day, 1, LAST_COMMON_DAY, "day")
    if frequency == "year":
        month = _number(preset.month, 1, 12, "month")
    return f"{minute} {hour} {day} {month} {weekdays}"


def match_preset(cron: str) -> Preset | None:
    """The preset that fires at exactly the same times, clock changes included, if there is one."""
    try:
        parsed = parse_cron(cron)
    except InvalidInputError:
        return None
    if parse_cron_zone(cron):
        return None
    dates, minute, hour = parsed.dates, parsed.minutes[0], parsed.hours[0]
    day = (dates.days[0].number or "last") if dates.days else 1
    candidates = [
        *(Preset("minutes", step=step) for step in MINUTE_STEPS),
        Preset("hour", minute=minute),
        Preset("day", minute=minute, hour=hour),
        Preset("week", minute=minute, hour=hour, weekdays=tuple(weekday.number for weekday in dates.weekdays)),
        Preset("month", minute=minute, hour=hour, day=day),
        Preset("year", minute=minute, hour=hour, day=day, month=dates.months[0]),
    ]
    if cron.split()[-1] == "0,1,2,3,4,5,6":
        # The same times as daily, but a form should come back as it was filled in.
        candidates.insert(0, Preset("week", minute=minute, hour=hour, weekdays=tuple(range(7))))
    for preset in candidates:
        try:
            if parse_cron(to_cron(preset)) == parsed:
                return preset
        except InvalidInputError:
            continue
    return None


def _number(value: int | str, low: int, high: int, field: str) -> str:
    if value not in range(low, high + 1):
        raise InvalidInputError(f"The {field} must be from {low} to {high}, not {value!r}.", field)
    return str(int(value))
