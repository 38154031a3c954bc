"""Which stored schedule each schedule of a file stands for."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable, Mapping, Sequence
from hashlib import sha256
from typing import Any

from pipebeat.definitions.schema import FileSchedule
from pipelines.errors import InvalidInputError
from pipelines.steps.parameters import Parameter, validate_parameter_values
from schedules.columns import build_schedule_definition
from schedules.definition import ScheduleDefinition
from schedules.models import Schedule

_TIMING = ("every", "working_day", "at", "timezone", "calendar", "non_working_days")
_APART = {"id", "name", "enabled", "params", "after", "wait_for", "cron", "once", "start", "end"}


def identity(stored_schedule: Schedule) -> str:
    """Unlike its number, this fits no other schedule when the file is applied to another installation."""
    return sha256(f"{stored_schedule.pk} {stored_schedule.created_at.timestamp()}".encode()).hexdigest()[:10]


def match(
    project: str,
    declared: Mapping[str, Parameter],
    schedules: Sequence[FileSchedule],
    stored_schedules: Sequence[Schedule],
) -> list[Schedule | None]:
    """For each schedule its schedule, or None if it is new. The surest likeness goes first, so order hardly matters."""
    named = {stored_schedule.name: stored_schedule for stored_schedule in stored_schedules if stored_schedule.name}
    matches = [named.pop(schedule.name or "", None) for schedule in schedules]
    free = [
        stored_schedule
        for stored_schedule in stored_schedules
        if not stored_schedule.name or stored_schedule.name in named
    ]
    free.sort(key=lambda stored_schedule: not stored_schedule.from_file)
    if not free or all(matches):
        return matches
    if len(free) == len(schedules) == 1 and free[0].from_file and not (free[0].name or schedules[0].name):
        return [free[0] if free[0].kind == schedules[0].kind else None]  # The usual case, without the comparing.
    stored = {stored_schedule: build_schedule_definition(stored_schedule) for stored_schedule in free}

    def pair(key: Callable[[ScheduleDefinition], Hashable], fits: Callable[[Schedule], bool] = bool) -> None:
        alike: dict[Hashable, deque[Schedule]] = defaultdict(deque)
        for stored_schedule in filter(fits, stored):
            alike[key(stored[stored_schedule])].append(stored_schedule)
        for index, schedule in enumerate(schedules):
            if matches[index] is None and (found := alike.get(key(schedule))):
                matches[index] = stored_schedule = found.popleft()
                del stored[stored_schedule]

    def timing(schedule: ScheduleDefinition) -> Hashable:
        moments = [schedule.get_utc_timestamp(field) for field in ("once", "start", "end")]
        after = frozenset(name.removeprefix(f"{project}/") for name in schedule.after)
        return *(getattr(schedule, field) for field in _TIMING), *moments, tuple(schedule.cron.upper().split()), after

    def settings(schedule: ScheduleDefinition) -> Hashable:
        rest = [str(value) for field, value in sorted(schedule) if field not in _APART]
        waits = frozenset(name.removeprefix(f"{project}/") for name in schedule.wait_for)
        return timing(schedule), frozenset(_typed(declared, schedule).items()), waits, *rest

    def unnamed_or_from_file(stored_schedule: Schedule) -> bool:
        return stored_schedule.from_file or not stored_schedule.name

    # Two schedules have one id when a line was copied. The one that kept its timing is then the original.
    identified = {identity(stored_schedule): stored_schedule for stored_schedule in free}
    claims = [(index, identified[item.id]) for index, item in enumerate(schedules) if item.id in identified]
    for index, stored_schedule in sorted(
        claims, key=lambda claim: timing(schedules[claim[0]]) != timing(stored[claim[1]])
    ):
        if matches[index] is None and stored_schedule in stored:
            matches[index] = stored_schedule
            del stored[stored_schedule]
    pair(lambda schedule: (settings(schedule), schedule.name, schedule.enabled is False), unnamed_or_from_file)
    pair(settings, unnamed_or_from_file)
    pair(timing, unnamed_or_from_file)
    pair(lambda schedule: (schedule.kind, schedule.name), lambda stored_schedule: stored_schedule.from_file)
    return matches


def _typed(declared: Mapping[str, Parameter], schedule: ScheduleDefinition) -> dict[str, Any]:
    try:
        return validate_parameter_values(declared, schedule.params)
    except InvalidInputError:
        return schedule.params  # Saving it reports the mistake.
