"""Reads a ledger's URL without ever repeating its password."""

import re
from urllib.parse import unquote

from ops_project.errors import OpsError
from ops_project.redaction import register_secret

_HINT = (
    "`ledger` in ops.yml and DBT_OPS_LEDGER take postgresql://USER:PASSWORD@HOST:5432/DATABASE, "
    "with special characters percent-encoded"
)
# The password runs to the last @ before the parameters, so one that was not encoded stays whole.
_LOGIN = re.compile(r"(?P<user>[^:/?]*):(?P<password>(?:(?!\?\w+=).)*)@(?P<rest>.*)", re.DOTALL)


def connection_parameters(url: str) -> dict[str, str]:
    """libpq's parameters for a `postgresql://` URL. Its passwords become known secrets."""
    scheme, _, rest = url.strip().partition("://")
    password = None
    if login := _LOGIN.fullmatch(rest):
        password = unquote(login["password"])
        register_secret(login["password"])
        register_secret(password)
        rest = f"{login['user'].replace('@', '%40')}@{login['rest']}"
    if scheme.lower().partition("+")[0] not in ("postgresql", "postgres"):
        raise OpsError("the ledger's URL does not start with postgresql://", _HINT)
    parameters = _parse(f"postgresql://{rest}")
    if password:
        parameters.setdefault("password", password)
    register_secret(parameters.get("password"))
    register_secret(parameters.get("sslpassword"))
    return parameters


def describe(parameters: dict[str, str]) -> str:
    server = ":".join(parameters[key] for key in ("host", "port") if key in parameters)
    return f"postgresql://{server}/{parameters.get('dbname', '')}"


def _parse(url: str) -> dict[str, str]:
    try:
        from psycopg2 import ProgrammingError
        from psycopg2.extensions import parse_dsn
    except ImportError:
        raise OpsError(
            "a PostgreSQL ledger needs psycopg2", "install dbt-ops with its `postgres` extra"
        ) from None
    try:
        parameters = parse_dsn(url)
    except (ProgrammingError, ValueError):  # libpq's message quotes the URL
        parameters = None
    if parameters is None or not re.fullmatch(r"[\d,]*", parameters.get("port", "")):
        raise OpsError("the ledger's URL is malformed", _HINT)
    return parameters
