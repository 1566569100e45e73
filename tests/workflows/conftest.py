from collections.abc import Iterator
from pathlib import Path

import pytest

from tests.support.projects import DbtProject
from tests.workflows.inboxes import Mailbox, Webhook
from tests.workflows.shop import open_shop


@pytest.fixture
def shop(tmp_path: Path) -> DbtProject:
    return open_shop(DbtProject(tmp_path / "shop"))


@pytest.fixture
def webhook() -> Iterator[Webhook]:
    with Webhook() as server:
        yield server


@pytest.fixture
def mailbox() -> Iterator[Mailbox]:
    with Mailbox() as server:
        yield server
