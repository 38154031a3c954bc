"""Commits the transaction of an append or a script exactly once."""

from pipelines.connectors.databases.base import BoundQuery, DatabaseSession
from pipelines.connectors.databases.connections import Database
from pipelines.connectors.databases.load_table import LoadTable
from pipelines.connectors.databases.statements import has_implicit_commit
from pipelines.errors import OutcomeUnknownError, StepError
from pipelines.steps.context import StepContext


class RecordedTransaction:
    def __init__(
        self, ctx: StepContext, step_id: str, database: Database, session: DatabaseSession, schema: str
    ) -> None:
        """The load record goes into `schema`."""
        self._ctx, self._database, self._session, self._schema = ctx, database, session, schema
        self.effect = ctx.host.open_effect(step_id)
        self._load_table = self._open_load_table(session)

    def select_input(self) -> StepContext | None:
        """Return the context with the rows to write, or None if an earlier attempt or run has written them."""
        return self.effect.select_input(self._load_table, self._session.look_up_commit)

    def run_script(self, script: BoundQuery) -> int:
        """Run and commit `script`, and return the number of changed rows."""
        session = self._session
        session.restart_transaction()
        if has_implicit_commit(script.sql, self._database.kind):
            with self.effect.record_around():
                changed_count = session.run_script(self._ctx, script)
                session.commit()
            return changed_count
        changed_count = session.run_script(self._ctx, script)
        if self._database.kind == "postgresql":
            session.execute("RESET ROLE")  # the next attempt must be able to read the record
            self._acquire_lock(session)
        self.commit()
        return changed_count

    def commit(self) -> None:
        session = self._session
        if not self.effect.record_in(self._load_table):
            with self.effect.record_around(session.get_commit_receipt()):
                session.commit()
            return
        self._ctx.host.confirm_lease()
        try:
            session.commit()
        except OutcomeUnknownError:
            self._require_commit()

    def _open_load_table(self, session: DatabaseSession) -> LoadTable:
        self._acquire_lock(session)
        return LoadTable(session, self._database.kind, self._schema, self.effect.owner)

    def _acquire_lock(self, session: DatabaseSession) -> None:
        """The lock outlasts a commit that is still in progress after its worker has died."""
        owner = self.effect.owner
        session.log_lock_waits(self._ctx.log)
        session.acquire_lock(f"the load record of step {owner.step_id} ({owner.installation}.{owner.pipeline_id})")

    def _require_commit(self) -> None:
        try:
            with self._database.open(write=True) as session:
                is_committed = self.effect.is_recorded_in(self._open_load_table(session))
        except StepError as error:
            raise StepError(
                f"The connection was lost during the commit, and reconnecting failed: {error} "
                "A retry, a resume or the next run finds out whether the commit happened, and repeats nothing."
            ) from None
        if not is_committed:
            raise StepError("The connection was lost during the commit, and the changes were rolled back.")
