"""What a model's code says about how it can safely be given a window."""

import re
from dataclasses import dataclass
from typing import Any

import orjson

from ops_project.planning.graph import Node
from ops_project.project.project import Project

_KEYED_STRATEGIES = (None, "default", "merge", "delete+insert")


@dataclass(frozen=True)
class Habits:
    replaces_rows: bool = True
    """Running a window twice leaves its rows once."""
    needs_first_build: bool = False
    """Made from one window, its table would hide all older rows from its incremental filter."""


def habits_of(project: Project) -> dict[str, Habits]:
    """For each model that takes a window. The ledger keeps a microbatch model's gaps."""
    entries = orjson.loads(project.manifest_path.read_bytes())["nodes"]
    return {
        id: Habits() if node.is_microbatch else _with_vars(project, node, entries[id])
        for id, node in project.graph.items()
        if node.window
    }


def _with_vars(project: Project, node: Node, entry: dict[str, Any]) -> Habits:
    config, code = entry["config"], entry["raw_code"]
    strategy = config.get("incremental_strategy")
    appends = strategy == "append" or (
        strategy in _KEYED_STRATEGIES and not config.get("unique_key")
    )
    # A pre-hook is the usual place to delete the window.
    replaces = not appends or bool(config.get("pre-hook"))
    reads_itself = bool(re.search(r"\{\{-?\s*this\b", code))
    branches = reads_itself or (replaces and bool(entry["depends_on"]["macros"]))
    return Habits(replaces, branches and _runs_without_window(project, node, code))


def _runs_without_window(project: Project, node: Node, code: str) -> bool:
    assert node.window
    name = re.escape(node.window.start_var or "")
    follows = set(re.findall(rf"""\bvar\(\s*['"]{name}['"]\s*([,)])""", code))
    settings = (project.location.project_dir / "dbt_project.yml").read_text(errors="replace")
    return follows != {")"} or bool(re.search(rf"""\b{name}['"]?\s*:""", settings))
