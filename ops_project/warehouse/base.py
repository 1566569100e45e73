"""What the engine needs of a warehouse."""

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass

from ops_project.planning.facts import Observation, Subject


@dataclass(frozen=True, slots=True)
class SavedView:
    """A view that a rebuild may drop, and how to put it back."""

    subject: Subject
    depends_on: frozenset[Subject]
    """The relations and functions that it reads directly."""
    statements: tuple[str, ...]
    materialized: bool = False
    definition: str | None = None
    """A digest of its query, so that it keeps its token when it is restored."""


class Warehouse(ABC):
    """Change signals for one target. Safe to call from several threads."""

    exclusive = False
    """Whether nobody else can write between `attach` and `close`."""

    @abstractmethod
    def observe(self, subjects: Collection[Subject]) -> Mapping[Subject, Observation]:
        """Every subject as it is now, in batches. Never writes, and never creates the database.

        One that cannot be read comes back as unknown and the others go on. Raises OpsError only
        when the warehouse cannot be reached, and BusyError when it stays locked.
        """

    def attach(self) -> None:  # noqa: B027
        """dbt is about to execute: get write access, and from now on share its connection."""

    def wrote(self, subjects: Collection[Subject] | None) -> None:  # noqa: B027
        """This process changed these subjects; None means that it may have changed anything."""

    @contextmanager
    def unknown_writes(self) -> Iterator[None]:
        """Wraps work that may change anything, such as a project hook, while no node is running.

        Like `wrote(None)` afterwards, but it can tell when the work changed nothing.
        """
        try:
            yield
        finally:
            self.wrote(None)

    def dependent_views(self, subjects: Collection[Subject]) -> list[SavedView]:
        """The views, at any depth, that rebuilding these would drop. Parents come first."""
        return []

    def restore(self, view: SavedView) -> bool:
        """Create the view if it is missing, and say whether it was. Raises OpsError if it fails."""
        return False

    def close(self) -> None:  # noqa: B027
        """Keep what may speed up the next look, and let go of every connection and lock."""
