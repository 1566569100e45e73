"""Keeps the catalog beside the parse, so that a warm load imports neither dagster-dbt nor dbt."""

from contextlib import suppress
from typing import TYPE_CHECKING

from ops_project.files import read_cache, write_cache
from ops_project.orchestration.catalog import Catalog
from ops_project.planning.digest import digest
from ops_project.project.project import Project

if TYPE_CHECKING:
    from dagster_dbt import DagsterDbtTranslator


def load_catalog(project: Project, translator: "DagsterDbtTranslator | None") -> Catalog:
    """A custom translator can depend on anything, so its result is never kept."""
    # The folder already stands for the project's files and for the installed code.
    path = project.folder / f"catalog-{digest(project.config.timezone, project.config.cadences)}"
    if translator is None and isinstance(catalog := read_cache(path), Catalog):
        return catalog
    from ops_project.orchestration.translation import translate

    catalog = translate(project, translator)
    if translator is None:
        with suppress(OSError):
            write_cache(path, catalog)
    return catalog
