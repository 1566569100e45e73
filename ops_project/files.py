"""Files that another process may be reading."""

import os
import pickle
from pathlib import Path
from typing import Any
from uuid import uuid4

from ops_project.memory import collection_paused


def replace_file(path: Path, content: bytes) -> None:
    """A reader sees the old content or the new, never a part."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".{path.name}.{uuid4().hex}")
    draft.write_bytes(content)
    os.replace(draft, path)


def write_cache(path: Path, value: Any) -> None:
    replace_file(path, pickle.dumps(value, pickle.HIGHEST_PROTOCOL))


def read_cache(path: Path) -> Any | None:
    """None if it is missing or damaged: a cache only ever saves time."""
    try:
        with collection_paused():
            return pickle.loads(path.read_bytes())
    except Exception:
        return None
