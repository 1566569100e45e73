"""Opens the ledger that a project is configured to use."""

from ops_project.ledger.store import Ledger, open_ledger
from ops_project.project.config_file import expand_variables
from ops_project.project.project import Project


def open_project_ledger(project: Project) -> Ledger:
    url = project.config.ledger and expand_variables(project.config.ledger, "ledger")
    return open_ledger(url, project.location.home)
