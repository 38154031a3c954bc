from django.contrib.postgres.fields import ArrayField
from django.db import models

from schedules.timing.calendars import Calendar


def saturday_and_sunday() -> list[int]:
    return [5, 6]


class BusinessCalendar(models.Model):
    """Shared by all projects: everyone may use one, and Administrators change them."""

    name = models.CharField(max_length=100, unique=True)
    country = models.CharField(max_length=60, blank=True)
    subdivision = models.CharField(max_length=60, blank=True)
    market = models.CharField(max_length=20, blank=True)
    weekend = ArrayField(models.PositiveSmallIntegerField(), default=saturday_and_sunday)  # Monday is 0
    holidays = ArrayField(models.DateField(), default=list)
    working_days = ArrayField(models.DateField(), default=list)

    class Meta:
        verbose_name = "calendar"
        ordering = ["name"]

    def __str__(self) -> str:
        return self.name

    @property
    def days(self) -> Calendar:
        lists = tuple(self.weekend), tuple(self.holidays), tuple(self.working_days)
        return Calendar(self.name, self.country, self.subdivision, self.market, *lists)
