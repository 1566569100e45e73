"""`deploy`."""

from typing import TYPE_CHECKING, NoReturn

import click

from ops_project.cli import options
from ops_project.cli.output import say
from ops_project.cli.running import finish, watching
from ops_project.engine.request import RunRequest

if TYPE_CHECKING:
    from ops_project.workflows.deploy import Deployed


@options.command("deploy")
@click.option(
    "--publish",
    metavar="URL",
    help="A folder or fsspec URL for docs and artifacts, instead of `publish:` in ops.yml.",
)
@options.request_options(
    options.SELECTION,
    options.EXECUTION,
    options.SCOPE,
    options.REUSE,
    without=["empty", "sample", "event_time_start", "event_time_end", "verify"],
)
@options.json_option
def deploy(request: RunRequest, publish: str | None, as_json: bool) -> None:
    """Build and test what new code changes, then make it the baseline.

    The merge job. It always fails fast, leaves out quarantined nodes and `cicd` tests, and
    refuses code whose last ci was red. A red deploy keeps the old baseline. From the first deploy
    on, jobs and the sensor leave undeployed code waiting, as they do what a selection leaves out.

    \b
    dbt-ops deploy --target prod
    dbt-ops deploy --target prod --publish s3://bucket/dbt
    """
    with watching(as_json) as (listener, cancel):
        from ops_project.workflows.deploy import deploy

        deployed = deploy(request, listener, cancel, publish=publish)
    finish_deploy(deployed, as_json)


def finish_deploy(deployed: "Deployed", as_json: bool) -> NoReturn:
    if deployed.is_baseline and not as_json:
        where = f", published to {deployed.published}" if deployed.published else ""
        say(f"This code is now the baseline{where}.")
    extra = {"deployed": deployed.is_baseline, "published": deployed.published}
    finish(deployed.report, as_json, extra)
