"""The dbt releases whose private names this package was tested against."""

from importlib.metadata import version

from ops_project.errors import OpsError

SUPPORTED = ("1.11",)


def dbt_version() -> str:
    return version("dbt-core")


def minor_of(release: str) -> str:
    return ".".join(release.split(".")[:2])


def require_supported(release: str) -> None:
    if minor_of(release) not in SUPPORTED:
        raise OpsError(
            f"dbt-core {release} is not supported: dbt-ops works with {', '.join(SUPPORTED)}",
            f"pip install 'dbt-core=={SUPPORTED[-1]}.*'",
        )
