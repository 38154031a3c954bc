"""The pipelines of the scenario, and the edits that must not change what they deliver."""

from dataclasses import dataclass
from typing import Any, Literal

PROJECT = "chaos"
PERIOD_SECONDS = 2
FILES, MAIL = "files", "mail"
# The accounts of these databases may not create tables, so they have no load table.
RESTRICTED_DATABASES = ("postgresql-restricted", "mysql-restricted")


@dataclass(frozen=True)
class Destination:
    kind: Literal["append", "upsert", "script", "email"]
    server: str  # the name of a database, or `MAIL`

    @property
    def has_load_table(self) -> bool:
        return self.server not in (MAIL, *RESTRICTED_DATABASES)


@dataclass
class LoadPipeline:
    name: str
    source_server: str  # the name of a database, or `FILES`
    source_table: str
    watermark: str
    destinations: list[Destination]
    retries: int = 0
    # Edits change the remaining fields.
    source_name: str = "source"
    destination_prefix: str = "destination"
    has_sort_step: bool = False
    has_query_condition: bool = False

    def get_table_name(self, destination: Destination) -> str:
        return f"{self.name}_{destination.kind}".replace("-", "_")

    def get_connection_name(self, destination: Destination) -> str:
        return f"{self.name}-{destination.kind}-{destination.server}"

    def build_definition(self) -> dict[str, Any]:
        steps = [
            self._build_source_step() | {"name": self.source_name},
            *[{"type": "sort", "by": "id desc"}] * self.has_sort_step,
            # The operator finds the rows of an interrupted run by this column.
            {"type": "derive", "columns": {"run_id": "${run_id}::BIGINT"}},
        ]
        for index, destination in enumerate(self.destinations):
            options = {
                "name": f"{self.destination_prefix}_{index}",
                "connection": self.get_connection_name(destination),
            }
            steps.append(self._build_destination_step(destination) | options)
        schedule = {"every": f"{PERIOD_SECONDS} seconds", "jitter": f"{PERIOD_SECONDS}s"}
        return {
            "name": self.name,
            "steps": steps,
            "retries": self.retries,
            "retry_delay": "1s",
            "schedules": [schedule],
        }

    def _build_source_step(self) -> dict[str, Any]:
        if self.source_server == FILES:
            return {"type": "read_file", "path": f"{self.source_table}/*.csv", "only_new": True}
        query = f"SELECT * FROM {self.source_table}" + " WHERE id > 0" * self.has_query_condition
        return {"type": "read_database", "connection": self.source_server, "query": query, "watermark": self.watermark}

    def _build_destination_step(self, destination: Destination) -> dict[str, Any]:
        table = self.get_table_name(destination)
        return {
            "append": {"type": "write_database", "table": table},
            "upsert": {"type": "write_database", "table": table, "mode": "upsert", "key": "id"},
            "script": {"type": "sql_script", "sql": f"INSERT INTO {table} VALUES (${{run_id}})"},
            "email": {"type": "send_email", "to": "team@example.com", "subject": "${run_id}", "attach": "csv"},
        }[destination.kind]


def build_pipelines() -> list[LoadPipeline]:
    """Every second pipeline sets `retries`."""
    specifications = {
        "postgresql-by-id": ("postgresql events id", "append postgresql, script mysql, append mysql-restricted"),
        "postgresql-by-time": ("postgresql events changed_at", "append sqlite, email mail, append mysql"),
        "mysql-by-id": ("mysql events id", "append postgresql-restricted, script sqlite, append mysql"),
        "mysql-by-time": ("mysql events changed_at", "append mysql, script postgresql, append postgresql"),
        "accounts": ("postgresql accounts changed_at", "upsert mysql, upsert sqlite, upsert postgresql"),
        "files": (f"{FILES} inbox -", "append postgresql, append sqlite"),
    }
    return [
        LoadPipeline(name, *source.split(), [Destination(*text.split()) for text in targets.split(",")], index % 2)
        for index, (name, (source, targets)) in enumerate(specifications.items())
    ]
