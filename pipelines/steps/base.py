"""The base class of step types. A step's fields determine its validation, form, schema and reference page."""

from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from functools import cache
from typing import Any, ClassVar

from pydantic import Field, model_validator
from pydantic.json_schema import SkipJsonSchema

from pipelines.engine.sql_references import find_table_names
from pipelines.errors import StepError as StepError  # part of the step plug-in interface
from pipelines.fields import Duration, Options
from pipelines.steps.context import StepContext
from pipelines.steps.option_texts import iter_texts
from pipelines.steps.parameters import Parameter


class Deferred(Exception):
    """The step cannot start yet. Its run is requeued until `until`, and then resumes at this step."""

    def __init__(self, reason: str, until: datetime) -> None:
        super().__init__(reason)
        self.until = until


class NothingToDo(Exception):
    """The run has no input, such as no new file. It succeeds, and its remaining steps are skipped."""


class Step(Options):
    label: ClassVar[str]
    group: ClassVar[str]  # Sources, Transformations, Destinations or Code
    administrators_only: ClassVar[bool] = False
    is_source: ClassVar[bool] = False  # it reads rows from outside the run
    reads_current_table: ClassVar[bool] = True
    sql_reads_step_tables: ClassVar[bool] = False  # its SQL options are DuckDB's, and may name earlier steps

    type: str
    name: str | None = Field(None, min_length=1, max_length=100)
    """Shown on the run page. A later join, union or SQL step can refer to this step's table by its name."""
    when: str | None = None
    """A yes/no parameter, such as `send_email` or `not dry_run`. The step is skipped when this is false."""
    retries: int = Field(0, ge=0, le=100)
    """How often to try this step again, from its saved input, when it fails."""
    retry_delay: Duration = timedelta(seconds=10)
    """The wait before the first retry. It doubles each time."""
    timeout: Duration | None = None
    """Stop the run when this step takes longer."""
    step_id: SkipJsonSchema[str] = Field("", exclude=True)
    """Stable across versions and unique in the pipeline. Empty until the definition is saved."""

    @model_validator(mode="before")
    @classmethod
    def _read_id_key(cls, options: Any) -> Any:
        if not cls.model_fields["step_id"].exclude:
            raise ValueError(
                f"The plug-in {cls.__name__} has the reserved option `step_id`. Rename it to `step_id_option`."
            )
        if isinstance(options, dict) and "id" in options and cls.get_id_key() == "id":
            options = dict(options)
            options["step_id"] = options.pop("id") or ""
        return options

    @classmethod
    @cache
    def get_id_key(cls) -> str:
        """Return the key of `step_id` in definitions: `id`, unless the step type has an option of that name."""
        has_id_option = any("id" in (name, field.alias) for name, field in cls.model_fields.items())
        return "step_id" if has_id_option else "id"

    @property
    def uses_current_table(self) -> bool:
        """Like `reads_current_table`, for a type whose options decide it."""
        return self.reads_current_table

    @property
    def is_delta(self) -> bool:
        """Whether it is an incremental load, which reads from a watermark on, regardless of the slot."""
        return False

    @property
    def has_effects(self) -> bool:
        """Whether it has external side effects. Previews and test runs skip such steps."""
        return False

    @property
    def safe_to_repeat(self) -> bool:
        """Whether it is idempotent. No retry or resume repeats a succeeded step that is not."""
        return True

    @property
    def appends(self) -> bool:
        """Whether writing the same rows twice duplicates them."""
        return False

    @property
    def records_effect(self) -> bool:
        """Whether it uses `ctx.host.open_effect`, so that running it again never repeats its effect."""
        return False

    @property
    def consumes_rows(self) -> bool:
        """Whether it passes its input to the outside. A source's state is final once all such steps have its rows."""
        return self.has_effects and self.reads_current_table

    @property
    def stores_rows(self) -> bool:
        """Whether it writes its input to a table or a file, as opposed to a message or a function."""
        return self.consumes_rows and (self.appends or self.safe_to_repeat)

    @property
    def target(self) -> str:
        """Describes the table or file that it writes, with unfilled placeholders."""
        return ""

    @property
    def replaces_target(self) -> bool:
        """Whether each run replaces what the previous one has written to `target`."""
        return False

    @property
    def concealed(self) -> list[str]:
        """The columns that it masks, which are also redacted from the records of earlier steps."""
        return []

    def find_references(self, step_names: Collection[str]) -> set[str]:
        """Return those of the case-folded `step_names` whose tables it reads, as its options and its SQL name them."""
        references: set[str] = set()
        for _, text, formats in iter_texts(self):
            if "step" in formats:
                references.add(text.casefold())
            elif "sql" in formats and self.sql_reads_step_tables:
                table_names = find_table_names(text)
                references.update(step_names if table_names is None else table_names)
        return references.intersection(step_names)

    def check(self, declared: Mapping[str, Parameter]) -> None:
        """Called when a definition is saved. To reject it, raise `InvalidInputError` with the option as `field`."""

    def run(self, ctx: StepContext) -> None:
        raise NotImplementedError


class UnrepeatableStep(Step):
    """A step with a side effect that is not idempotent, such as sending a message or running a script."""

    @property
    def has_effects(self) -> bool:
        return True

    @property
    def safe_to_repeat(self) -> bool:
        return False
