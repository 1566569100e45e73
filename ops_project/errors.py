"""Errors that a user can act on."""


class OpsError(Exception):
    """Work could not start. Shown as a message and a `hint:` line, with exit code 2."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        return f"{self.message}\nhint: {self.hint}" if self.hint else self.message


class ParseError(OpsError):
    """The profile is fine, but dbt cannot parse the project."""


class BusyError(OpsError):
    """Someone else holds a lock that we need. The message says who."""
