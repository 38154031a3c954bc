from typing import Literal

from pipelines.connectors.databases.connections import Database
from pipelines.connectors.databases.statements import parse_script
from pipelines.fields import ConnectionName, Sql
from pipelines.steps.base import UnrepeatableStep
from pipelines.steps.connection_lookup import get_connection
from pipelines.steps.context import StepContext
from pipelines.steps.databases.transactions import RecordedTransaction


class SqlScript(UnrepeatableStep):
    """Run SQL statements in a database, as one transaction."""

    label = "Run a SQL script"
    group = "Destinations"
    reads_current_table = False

    type: Literal["sql_script"]
    connection: ConnectionName
    """A PostgreSQL, MySQL or SQLite connection."""
    sql: Sql
    """Statements in the database's own SQL, separated by semicolons. Placeholders are bound as values."""
    allow_implicit_commits: bool = False
    """For MySQL: accept statements such as `TRUNCATE`, which commit, so that a failure leaves the script half done."""

    @property
    def records_effect(self) -> bool:
        return True

    def run(self, ctx: StepContext) -> None:
        database = get_connection(ctx, self.connection, Database)
        script = parse_script(self.sql, database.kind, self.allow_implicit_commits)
        with database.open(write=True) as session:
            transaction = RecordedTransaction(ctx, self.step_id, database, session, session.get_default_schema())
            if transaction.select_input() is None:
                return
            ctx.host.confirm_lease()  # some statements take effect before the commit
            changed_count = transaction.run_script(session.bind_placeholders(ctx, script))
        ctx.log.info("The script changed %s rows.", f"{changed_count:,}")
