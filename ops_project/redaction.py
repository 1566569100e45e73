"""Keeps secrets out of text that is shown, logged or stored."""

import os
from typing import Any
from urllib.parse import quote

MASK = "*****"
# Masking a shorter secret would mangle ordinary words and numbers.
_SHORTEST = 4
_secrets: set[str] = set()


def register_secret(secret: str | None) -> None:
    """Mask this value in everything that passes through `redact` from now on."""
    if secret and len(secret) >= _SHORTEST:
        _secrets.update((secret, quote(secret, safe="")))


def known_secrets() -> list[str]:
    """Longest first, so that a secret which contains another is masked whole."""
    return sorted(_secrets, key=len, reverse=True)


def register_environment_secrets() -> None:
    for name, value in os.environ.items():
        if name.startswith("DBT_ENV_SECRET"):
            register_secret(value)


def redact(text: str) -> str:
    for secret in known_secrets():
        text = text.replace(secret, MASK)
    return text


def redact_values(value: Any) -> Any:
    """Every string in a JSON-like value, its keys aside."""
    if isinstance(value, dict):
        return {key: redact_values(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [redact_values(item) for item in value]
    return redact(value) if isinstance(value, str) else value


register_environment_secrets()
