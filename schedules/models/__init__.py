from schedules.models.backfills import Backfill
from schedules.models.calendars import BusinessCalendar
from schedules.models.deadlines import Deadline
from schedules.models.schedules import Schedule
from schedules.models.status import ScheduleStatus
from schedules.models.upstreams import Upstream, UpstreamEvent

__all__ = ["Backfill", "BusinessCalendar", "Deadline", "Schedule", "ScheduleStatus", "Upstream", "UpstreamEvent"]
