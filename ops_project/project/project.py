"""A parsed dbt project, in a form that loads without dbt."""

from dataclasses import dataclass
from pathlib import Path

from ops_project.planning.graph import Graph
from ops_project.planning.target import Target
from ops_project.project.config import OpsConfig
from ops_project.project.location import Location


@dataclass(frozen=True)
class Parsed:
    """Everything that comes from dbt's parse."""

    key: str
    """A digest of all that it was parsed from: files, vars, env vars, target and versions."""
    folder: Path
    """Where it is cached. What is derived from it alone may be cached here too."""
    name: str
    dbt_version: str
    graph: Graph
    target: Target
    selectors: dict[str, str]
    """The names in selectors.yml, with their descriptions."""
    has_hooks: bool
    """Whether it has on-run-start or on-run-end hooks."""
    target_path: Path
    warn_error: str
    """A digest of the project's own warn-error flags."""

    @property
    def manifest_path(self) -> Path:
        return self.folder / "manifest.json"


@dataclass(frozen=True)
class Project(Parsed):
    location: Location
    config: OpsConfig
