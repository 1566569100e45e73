"""Writes a file that the user named."""

from pathlib import Path

from ops_project.errors import OpsError


def write_output(path: Path, text: str, *, append: bool = False) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("a" if append else "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
    except OSError as error:
        raise OpsError(f"cannot write {path}: {error.strerror}", "choose another path") from None
