"""One judge for every history: a selective build equals a full one, and the next one is idle."""

from tests.histories.drawing import Edit, Load, Run, Tamper


def play(system, events, *, restores_views=False):
    for event in events:
        match event:
            case Load():
                system.load(event)
            case Edit():
                system.edit(event)
            case Tamper():
                system.tamper(event)
            case Run(by="dbt"):
                system.plain(event.selection)
            case Run(by="crash"):
                system.crash(event.selection, event.writes)
            case Run():
                _judge_run(system, event.selection, restores_views)


def _judge_run(system, selection, restores_views):
    expected, twin = system.plain_on_copy(selection)
    ours = system.ops(selection)
    held = any(
        status in ("fail", "error") for id, (_, status) in ours.items() if id not in expected
    )
    partial = len(selection) < len(system.models)
    for id, status in expected.items():
        action, our_status = ours[id]
        if action == "blocked" and held:
            continue
        if restores_views and partial and status in ("error", "skipped"):
            continue  # dbt may have dropped an unselected view that it then needed.
        assert our_status == status, f"wrong status of {id}: {ours}"
        if status == "success":
            rows = twin.contents(id)
            if rows is not None or not (restores_views and partial):
                assert system.contents(id) == rows, f"stale rows in {id}: {ours}"

    again = system.ops(selection)
    redone = [
        id for id, (action, status) in again.items() if action == "build" and status != "error"
    ]
    assert not redone, f"not idle: {redone} after {ours}"
