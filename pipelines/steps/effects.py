"""The interface through which a step has its effect exactly once."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

if TYPE_CHECKING:
    from pipelines.connectors.databases.load_table import LoadOwner, LoadTable

# Takes the receipt of an interrupted effect, and returns whether the effect happened, or None if that is unknown.
LookUpEffect = Callable[[Any], bool | None]


ContextT = TypeVar("ContextT", covariant=True)


class RecordedEffect(Protocol[ContextT]):
    """The effect of one step in one run. It is recorded in the destination if possible, and else in Pipebeat."""

    @property
    def owner(self) -> "LoadOwner": ...

    @property
    def is_incremental(self) -> bool:
        """Whether the step's rows come from a source that keeps state, such as a watermark."""

    def select_input(
        self, load_table: "LoadTable | None" = None, look_up: LookUpEffect | None = None
    ) -> ContextT | None:
        """Return the context whose table has the rows that the destination lacks, or None if the effect is done.

        Without `look_up` the effect is a message, whose outcome only a user can tell.
        """

    def record_in(self, load_table: "LoadTable") -> bool:
        """Add the record to the open transaction. Return False if the account may not."""

    def record_around(self, receipt: Any = None) -> AbstractContextManager[None]:
        """Record the effect as pending during the block, and as done after it, unless the block raises."""

    def is_recorded_in(self, load_table: "LoadTable") -> bool: ...
