"""Runs steps as a worker does, with no services."""

import logging
import tempfile
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from pathlib import Path

from pipelines.connectors.databases.load_table import LoadOwner
from pipelines.errors import StepError
from pipelines.steps.context import StepContext
from pipelines.steps.registry import parse_step

SLOT = datetime(2027, 3, 15, 6, 0, tzinfo=UTC)


class UnrecordedEffect:
    """Every run of the harness is a first attempt, and leaves no record."""

    owner = LoadOwner("harness", 1, "step")
    is_incremental = False

    def __init__(self, ctx):
        self.ctx = ctx

    def select_input(self, load_table=None, look_up=None):
        return self.ctx

    def record_in(self, load_table):
        return False

    def record_around(self, receipt=None):
        self.ctx.host.confirm_lease()
        return nullcontext()


class StepHarness:
    """A project directory, its connections and a pipeline's stored state, persisted across runs."""

    def __init__(self, tmp_path, **connections):
        self.tmp_path = tmp_path
        self.files = tmp_path / "files"
        self.files.mkdir(parents=True, exist_ok=True)
        self.connections = connections
        self.state = {}
        self._staged = {}

    def get_connection(self, name):
        if name not in self.connections:
            raise StepError(f"There is no connection {name!r}.")
        return self.connections[name]

    def get_hash_key(self):
        return b"test-only-hash-key"

    def confirm_lease(self):
        pass

    def get_window_start(self):
        return SLOT - timedelta(days=1)

    def get_state(self, key):
        return (self.state | self._staged).get(key)

    def set_state(self, key, value, *, immediately=False):
        (self.state if immediately else self._staged)[key] = value

    def open_effect(self, step_id):
        return UnrecordedEffect(self._ctx)

    def create_context(self, **fields):
        defaults = {
            "pipeline": "orders",
            "run_id": 41,
            "scheduled_for": SLOT,
            "date": SLOT.date(),
            "params": {},
            "scratch": Path(tempfile.mkdtemp(dir=self.tmp_path)),
            "log": logging.getLogger("pipebeat.step"),
        }
        self._ctx = StepContext(host=self, files=self.files, **defaults | fields)
        return self._ctx

    def run(self, *steps, **fields):
        """Run `steps` and return the last table as a list of dicts."""
        self._staged = {}
        ctx = self.create_context(**fields)
        try:
            ctx.steps = parsed_steps = [parse_step(options) for options in steps]
            for step in parsed_steps:
                step.run(ctx)
                if step.name and ctx.has_tables:
                    ctx.tables.register_output(step.name, step.step_id)
            self.state |= self._staged
            if not ctx.has_tables or ctx.tables.get_summary() is None:
                return None
            return ctx.tables.db.table(ctx.tables.current).to_arrow_table().to_pylist()
        finally:
            ctx.close()
