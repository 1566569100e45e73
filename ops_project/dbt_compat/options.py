"""One dbt invocation's command line. Importing this does not import dbt."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

MANIFEST_FILE = "manifest.pickle"
RECIPES_FILE = "recipes.pickle"


@dataclass(frozen=True)
class DbtOptions:
    project_dir: Path
    log_dir: Path
    command: str = "build"
    flags: Mapping[str, Any] = field(default_factory=dict)
    """dbt's flags by their Python names. None and empty values are left to dbt."""
    parsed: Path | None = None
    """A folder that `parsing` filled, to load instead of parsing again."""

    def arguments(self, accepted: Mapping[str, Sequence[str]]) -> list[str]:
        """`accepted` maps each of the command's flags to its spellings, the negative one last."""
        arguments = []
        for name, value in {"project_dir": self.project_dir, **self.flags}.items():
            if name not in accepted or value is None or value == () or value == {}:
                continue
            positive, *negative = accepted[name]
            if isinstance(value, bool):
                arguments += [positive] if value else negative
            elif isinstance(value, tuple):
                arguments += [part for item in value for part in (positive, item)]
            else:
                arguments.append(f"{positive}={_text(value)}")
        return arguments


def _text(value: Any) -> str:
    if not isinstance(value, Mapping):
        return str(value)
    import yaml  # Not JSON: vars may hold dates, which must stay dates.

    return yaml.safe_dump(dict(value))
