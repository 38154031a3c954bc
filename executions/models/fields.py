from typing import Any

from django.db import models
from django.db.models.fields.json import KeyTransform

from executions.reasons import NO_REASON, Reason


class ReasonField(models.JSONField):
    """A `Reason` in a jsonb column. The default is `NO_REASON`."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        kwargs.update(blank=True, db_default={})
        super().__init__(*args, **kwargs)

    def get_default(self) -> Reason:
        return NO_REASON

    def deconstruct(self) -> Any:
        """Migrations see a plain `JSONField`, so that they do not depend on the current reason codes."""
        name, _, args, kwargs = super().deconstruct()
        return name, "django.db.models.JSONField", args, kwargs

    def from_db_value(self, value: Any, expression: Any, connection: Any) -> Any:
        if value is None or isinstance(expression, KeyTransform):
            return super().from_db_value(value, expression, connection)
        return Reason.from_json(value)

    def get_prep_value(self, value: Any) -> Any:
        return super().get_prep_value(value.to_dict() if isinstance(value, Reason) else value)
