"""Finds a profile's secrets, so that they can be masked."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ops_project.redaction import register_environment_secrets, register_secret

_SECRET_KEY = r"(?:pass|password|passphrase|token|secret|private_key|access_key|api_key)"
_SECRET_LINE = re.compile(
    rf"""{_SECRET_KEY}["']?[ \t]*:[ \t]*("[^"\n]*"|'[^'\n]*'|\{{\{{.*|[^\s,}}]+)""", re.IGNORECASE
)
_ENV_VAR = re.compile(r"""env_var\(\s*['"](\w+)""")
_IN_URL = re.compile(r"(?:://[^/:@\s]*:|(?:password|token)=)([^@&\s]+)")


def register_profile_text(profiles_dir: Path) -> None:
    """From the file's text, since dbt quotes a profile that it cannot load."""
    register_environment_secrets()
    path = profiles_dir / "profiles.yml"
    text = path.read_text("utf-8", errors="replace") if path.is_file() else ""
    for value in _SECRET_LINE.findall(text):
        if "{{" not in value:
            register_secret(value.strip("'\""))
        for name in _ENV_VAR.findall(value):
            register_secret(os.environ.get(name))


def register_credentials(value: Any, key: str = "") -> None:
    if isinstance(value, Mapping):
        for name, item in value.items():
            register_credentials(item, str(name))
    elif isinstance(value, list):
        for item in value:
            register_credentials(item, key)
    elif isinstance(value, str):
        is_secret = re.search(f"{_SECRET_KEY}$", key, re.IGNORECASE)
        for secret in [value] if is_secret else _IN_URL.findall(value):
            register_secret(secret)
