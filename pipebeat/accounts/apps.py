from django.apps import AppConfig


class AccountsConfig(AppConfig):
    name = "pipebeat.accounts"
    # Databases and backups record this app's migrations and table under this label.
    label = "scheduler_project"
    verbose_name = "Pipebeat"
