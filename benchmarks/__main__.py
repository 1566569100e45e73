"""`python -m benchmarks`."""

import compileall
import os
import platform
import sysconfig
from contextlib import ExitStack
from importlib.metadata import version
from pathlib import Path
from tempfile import TemporaryDirectory

import click

from benchmarks import command_line, in_dagster
from benchmarks.bench import Bench
from benchmarks.figures import HEADER, lines
from benchmarks.measuring import ENVIRONMENT, ROOT
from tests.support.postgres import PostgresServer

# In an order in which each leaves the project fit for the next.
CASES = {
    case.__name__: case
    for case in (
        command_line.first,
        command_line.idle,
        command_line.changed,
        command_line.edited,
        in_dagster.definitions,
        in_dagster.sensor,
        in_dagster.launch,
        command_line.commands,
        command_line.history,
        command_line.large,
    )
}
_AT_ONE_SIZE = ("history", "large")
WAREHOUSES = {"duckdb": "DuckDB", "postgres": "PostgreSQL"}


@click.command(context_settings={"show_default": True})
@click.option(
    "--size",
    "sizes",
    multiple=True,
    type=click.IntRange(20),
    default=(50, 500, 5000),
    help="Models in the project. Like the next two, it may be given several times.",
)
@click.option("--case", "cases", multiple=True, type=click.Choice(CASES), default=tuple(CASES))
@click.option(
    "--warehouse",
    "warehouses",
    multiple=True,
    type=click.Choice(WAREHOUSES),
    default=tuple(WAREHOUSES),
)
@click.option("--repeats", type=click.IntRange(1), default=3)
@click.option("--slow-repeats", type=click.IntRange(1), help="For full builds; else as --repeats.")
@click.option("--baselines/--no-baselines", default=True)
def main(
    sizes: tuple[int, ...],
    cases: tuple[str, ...],
    warehouses: tuple[str, ...],
    repeats: int,
    slow_repeats: int | None,
    baselines: bool,
) -> None:
    """Time dbt-ops beside each baseline. A ratio is the baseline's median over ours."""
    os.environ.clear()
    os.environ.update(ENVIRONMENT)
    for folder in (sysconfig.get_path("purelib"), ROOT / "ops_project", ROOT / "benchmarks"):
        compileall.compile_dir(folder, quiet=2)
    releases = ", ".join(f"{name} {version(name)}" for name in ("dbt-core", "dagster", "duckdb"))
    click.echo(f"{os.cpu_count()} cores, Python {platform.python_version()}, {releases}")
    click.echo(f"Load at the start: {os.getloadavg()[0]:.1f}\n\n{HEADER}")
    for warehouse in warehouses:
        for size in sizes:
            with ExitStack() as stack:
                folder = Path(stack.enter_context(TemporaryDirectory(prefix="dbt-ops-bench-")))
                server = stack.enter_context(PostgresServer()) if warehouse == "postgres" else None
                bench = Bench(folder, size, server, repeats, slow_repeats or repeats, baselines)
                for name, case in CASES.items():
                    if name in cases and (name not in _AT_ONE_SIZE or size == min(sizes)):
                        click.echo("\n".join(lines(case(bench), size, WAREHOUSES[warehouse])))


if __name__ == "__main__":
    main()
