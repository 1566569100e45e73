"""`ci`."""

from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

import click

from ops_project.cli import options
from ops_project.cli.output import say
from ops_project.cli.running import finish, watching
from ops_project.engine.request import RunRequest

if TYPE_CHECKING:
    from ops_project.workflows.review import Review

_FILE = click.Path(dir_okay=False, resolve_path=True, path_type=Path)


@options.command("ci")
@click.option("--junit", type=_FILE, help="Where JUnit XML goes. By default, target/junit.xml.")
@click.option(
    "--summary", type=_FILE, help="Where the Markdown goes. By default, target/ci_summary.md."
)
@click.option(
    "--publish",
    metavar="URL",
    help="Where deploys are published, instead of `publish:` in ops.yml. It is only read.",
)
@options.request_options(without=["verify", "defer", "defer_state", "favor_state"])
@options.json_option
def ci(
    request: RunRequest,
    junit: Path | None,
    summary: Path | None,
    publish: str | None,
    as_json: bool,
) -> None:
    """Build and test what a change affects, in a target of its own.

    Selects `state:modified+`, counting changes through vars and macros, runs `cicd` tests too,
    and reads unchanged parents from the last deploy, or from --state. A selection narrows that.
    Refuses the deployed target. After a red ci, `deploy` refuses the same code.

    \b
    dbt-ops ci --target ci
    dbt-ops ci --target ci --state prod-artifacts/ --exclude tag:quarantined
    """
    with watching(as_json) as (listener, cancel):
        from ops_project.workflows.ci import ci

        review = ci(request, listener, cancel, publish=publish, junit=junit, summary=summary)
    finish_ci(review, as_json)


def finish_ci(review: "Review", as_json: bool) -> NoReturn:
    exposures = review.exposures
    if not as_json:
        say(f"Exposures affected: {', '.join(node.name for node in exposures) or 'none'}")
        say(f"Wrote {review.junit} and {review.summary}")
    extra = {
        "changed": [node.id for node in review.edited],
        "exposures": [node.id for node in exposures],
        "junit": review.junit,
        "summary": review.summary,
    }
    finish(review.report, as_json, extra)
