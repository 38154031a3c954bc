"""The stages of a pipeline that copies a database's tables."""

from collections.abc import Callable
from typing import Any, TypeVar

from django import forms

from pipebeat.web.editor import choices
from pipebeat.web.editor.wizard.base import Plan, Stage
from pipelines.connectors.databases.connections import Database
from pipelines.errors import InvalidInputError, UnavailableError
from pipelines.services.connections import decrypt_connection

T = TypeVar("T")
MAX_TABLES = 300  # a form may have 1,000 fields, and a delta takes three


class ConnectionForm(forms.Form):
    connection = forms.ChoiceField(label="Copy from")
    destination = forms.ChoiceField(label="Copy into")
    destination_schema = forms.CharField(help_text="By default, the destination's own.")
    prefix = forms.CharField(help_text="Put before each table's name in the destination, such as shop_.")  # type: ignore[assignment]


def ingestion_step(plan: Plan) -> dict[str, Any]:
    tables = _chosen(plan)
    deltas = {table: column for table, column in tables.items() if column}
    options = {name: value for name, value in plan.ingestion.items() if value}
    return {"type": "ingest_tables", **options, "tables": list(tables), "watermarks": deltas}


def _chosen(plan: Plan) -> dict[str, str | None]:
    return plan.tables.setdefault(f"{plan.ingestion.get('connection')}/{plan.ingestion.get('schema')}", {})


class DatabaseStage(Stage):
    def ask(self, question: Callable[[Database], T]) -> T:
        """Of the source, if it was given to the project."""
        name = self.plan.ingestion.get("connection", "")
        stored = next((one for one in self.project.connections.all() if one.name == name), None)
        if stored is None or not isinstance(database := decrypt_connection(stored), Database):
            raise InvalidInputError("Choose one of this project's databases.", "connection")
        try:
            return question(database)
        except Exception as error:
            raise UnavailableError(f"{name} did not answer: {database.mask_secrets(str(error))}") from None


class Connection(DatabaseStage):
    name, label = "connection", "Connection"

    def take(self, data: Any) -> None:
        self.plan.ingestion |= {name: data.get(name, "").strip() for name in ConnectionForm.base_fields}

    def check(self) -> None:
        answers, known = self.plan.ingestion, dict(choices.connections(self.project, "ingest_tables"))
        for name in ("connection", "destination"):
            if answers[name] not in known:
                raise InvalidInputError("Choose one of this project's databases.", name)
        if answers["connection"] == answers["destination"] and not (answers["destination_schema"] or answers["prefix"]):
            raise InvalidInputError(
                "Within one database, the copies need another schema or a prefix.", "destination_schema"
            )

    def context(self) -> dict[str, Any]:
        form = ConnectionForm(initial=self.plan.ingestion, use_required_attribute=False)
        known = choices.connections(self.project, "ingest_tables")
        for name in ("connection", "destination"):
            form.fields[name] = forms.ChoiceField(label=form.fields[name].label, choices=[("", "Choose…"), *known])
        return self.with_error(form) | {"has_connections": bool(known)}


class Schema(DatabaseStage):
    name, label = "schema", "Schema"

    def take(self, data: Any) -> None:
        if "schema" in data:
            self.plan.ingestion["schema"] = data["schema"]

    def check(self) -> None:
        if self.plan.ingestion.get("schema") not in self.ask(Database.list_schemas):
            raise InvalidInputError("Choose a schema.")

    def context(self) -> dict[str, Any]:
        schemas = self.ask(Database.list_schemas)
        if len(schemas) == 1:
            self.plan.ingestion["schema"] = schemas[0]
        return {"schemas": schemas}


class Tables(DatabaseStage):
    name, label = "tables", "Tables"

    def take(self, data: Any) -> None:
        if "listed" not in data:
            return  # the database did not answer, so the page had nothing to tick
        chosen, deltas = _chosen(self.plan), set(data.getlist("delta"))
        chosen.clear()
        chosen.update({t: data.get(f"watermark-{t}", "") if t in deltas else None for t in data.getlist("table")})

    def act(self, action: str) -> None:
        chosen = _chosen(self.plan)
        if action == "none":
            chosen.clear()
        elif action == "all":
            for table in self._tables():
                if len(chosen) < MAX_TABLES:
                    chosen.setdefault(table, None)

    def check(self) -> None:
        chosen = _chosen(self.plan)
        if not 1 <= len(chosen) <= MAX_TABLES:
            raise InvalidInputError(f"Choose from 1 to {MAX_TABLES} tables.")
        if lacking := [table for table, column in chosen.items() if column == ""]:
            raise InvalidInputError(f"Choose a watermark column for {lacking[0]}, or copy it as a snapshot.")

    def context(self) -> dict[str, Any]:
        chosen, tables = _chosen(self.plan), self._tables()
        deltas = [table for table in tables if chosen.get(table) is not None]
        columns = self.ask(lambda database: self._watermark_columns(database, deltas)) if deltas else {}
        rows = [(table, table in chosen, chosen.get(table), columns.get(table)) for table in tables]
        return {"tables": rows, "is_listed": True}

    def _tables(self) -> list[str]:
        return self.ask(lambda database: database.list_tables(self.plan.ingestion.get("schema")))

    def _watermark_columns(self, database: Database, tables: list[str]) -> dict[str, list[Any]]:
        with database.open() as session:
            found = {
                t: session.list_columns(session.require_table(self.plan.ingestion.get("schema"), t)) for t in tables
            }
        usable = ("number", "date", "timestamp")
        return {
            table: [one for one in all_ if one.family in usable or one.is_loosely_typed]
            for table, all_ in found.items()
        }
