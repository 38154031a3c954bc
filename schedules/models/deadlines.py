from django.db import models

from schedules.models.schedules import Schedule


class Deadline(models.Model):
    """The time at which Beat next checks the `ready_by` of a live schedule."""

    schedule = models.OneToOneField(Schedule, models.CASCADE, primary_key=True, related_name="deadline")
    due_at = models.DateTimeField(db_index=True)
    warned_for = models.DateField(null=True)  # the last day for which an upstream's failure was reported

    def __str__(self) -> str:
        return f"Deadline of schedule {self.pk}"
