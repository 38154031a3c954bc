from django.apps import AppConfig


class AlertsConfig(AppConfig):
    name = "pipebeat.alerts"

    def ready(self) -> None:
        import pipebeat.alerts.receivers  # noqa: F401
