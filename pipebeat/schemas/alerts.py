from datetime import datetime
from typing import Self

from executions.models import Alert
from pipebeat.schemas.base import Output


class DeliveryOut(Output):
    connection: str
    state: str
    """sent, waiting, retrying or given up."""
    tries: int
    error: str
    sent_at: datetime | None


class AlertOut(Output):
    id: int
    pipeline: str
    """PROJECT/NAME."""
    recipient: str
    kind: str
    """failed, recovered, missed, set_aside, at_risk or late."""
    subject: str
    body: str
    count: int
    """How many events it stands for."""
    run_id: int | None
    created_at: datetime
    last_at: datetime
    read_at: datetime | None
    deliveries: list[DeliveryOut]

    @classmethod
    def from_model(cls, alert: Alert) -> Self:
        names = {"pipeline": str(alert.pipeline), "recipient": alert.recipient.username}
        deliveries = [
            DeliveryOut.collect_fields(delivery, tries=delivery.attempt_count) for delivery in alert.deliveries.all()
        ]
        return cls.model_validate(cls.collect_fields(alert, **names, deliveries=deliveries))
