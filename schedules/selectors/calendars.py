"""Reading business calendars. They are visible to every user, so no function takes an actor."""

from pipelines.errors import NotFoundError
from pipelines.validation import check_text
from schedules.calendar_definition import CalendarDefinition
from schedules.models import BusinessCalendar
from schedules.timing.calendars import WEEKDAYS


def get_calendar_by_name(name: str) -> BusinessCalendar:
    if calendar := BusinessCalendar.objects.filter(name=check_text(name, "name")).first():
        return calendar
    raise NotFoundError(f"There is no calendar {name!r}.")


def build_calendar_definition(calendar: BusinessCalendar) -> CalendarDefinition:
    values = {field: getattr(calendar, field) for field in CalendarDefinition.model_fields}
    values["weekend"] = [WEEKDAYS[day] for day in calendar.weekend]
    return CalendarDefinition.model_construct(**values)
