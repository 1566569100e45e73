"""Every release must open the ledgers of those before it. Add files here; never replace one."""

import shutil
from pathlib import Path

from ops_project.engine.baseline import load_baseline
from ops_project.engine.stored import request_from
from ops_project.ledger.sqlite import FILE_NAME
from ops_project.ledger.store import open_ledger
from ops_project.planning.decision import Action
from ops_project.planning.facts import Subject
from ops_project.project.location import Location
from tests.ledger.samples import RECORD, run

RELEASED = Path(__file__).with_name("released")


def test_a_ledger_from_0_1_0(tmp_path):
    """Two runs of `build -s +sales`: a view, a table, and a test that fails."""
    shutil.copy(RELEASED / "0.1.0.sqlite", tmp_path / FILE_NAME)
    with open_ledger(None, tmp_path) as ledger:
        assert ledger.id == "4825cf2f057745ab93e3501f2ad57bc3"

        records = {r.node_id.split(".")[2]: r for r in ledger.records("warehouse").values()}
        assert {name: record.status for name, record in records.items()} == {
            "staged": "success",
            "sales": "success",
            "unique_sales_id": "fail",
        }
        sales, staged = records["sales"], Subject("relation", "warehouse", "analytics", "staged")
        assert ledger.record("warehouse", sales.key) == sales
        assert sales.inputs == {staged: "c0fa474f79fe3f94c1a2954532414362"}
        assert sales.code.reads.subjects == {staged}

        second, first = ledger.runs("warehouse")
        assert [outcome.action for outcome in first.outcomes] == [Action.BUILD] * 3
        assert [outcome.action for outcome in second.outcomes] == [Action.REUSE] * 3
        assert request_from(second.request, Location(tmp_path)).selection.select == ("+sales",)
        assert load_baseline(ledger, "environment").authored[sales.node_id] == sales.authored
        assert ledger.get("environment", "note") == {"days": 3}

        ledger.save("warehouse", [RECORD])
        ledger.save_run("warehouse", run(1))
        assert ledger.finished_runs("warehouse", after=2) == [(3, run(1))]
        with ledger.lock("sales", holder="me", timeout=0):
            assert ledger.is_locked("sales")
