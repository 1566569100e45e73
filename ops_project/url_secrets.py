"""Finds the passwords and tokens in a URL."""

import os
import re
from urllib.parse import unquote

from ops_project.redaction import register_secret

_PASSWORD = re.compile(r"://[^:/@]*:([^/]*)@|[?&]\w*(?:pass|token|key|secret)\w*=([^&]+)")
_TOKEN = re.compile(r"(?=[\w%-]*\d)[\w%-]{16,}")


def register_passwords(url: str) -> str:
    """Those that `${NAME}` stands for too."""
    for match in _PASSWORD.findall(os.path.expandvars(url)):
        _register(*match)
    return url


def register_channel(url: str) -> str:
    """Chat services put their tokens in the path, so the whole URL is a secret as well."""
    register_passwords(url)
    expanded = os.path.expandvars(url)
    if "://" in expanded:
        _register(expanded, *_TOKEN.findall(expanded))
    return url


def _register(*secrets: str) -> None:
    for secret in secrets:
        if "${" not in secret:
            register_secret(secret)
            register_secret(unquote(secret))
