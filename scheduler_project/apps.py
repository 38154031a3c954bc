from django.apps import AppConfig


class ProjectConfig(AppConfig):
    name = "scheduler_project"
    label = "project"

    def ready(self) -> None:
        import scheduler_project.celery  # noqa: F401
        from pipebeat.operations.logs import register_run_logger
        from scheduler_project.timestamps import read_times_quickly

        register_run_logger()
        read_times_quickly()
