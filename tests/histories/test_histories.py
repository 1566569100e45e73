"""Drawn histories. Set HISTORIES to play more of them with real dbt, and SEED for others."""

import os
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, Phase, given, seed, settings

from ops_project.planning import recording, rules, world
from ops_project.planning.facts import Reads
from tests.histories import simulation
from tests.histories.drawing import histories
from tests.histories.oracle import play
from tests.histories.real import Real
from tests.support.projects import DbtProject


def for_each_history(check, count, *, models=7, rounds=6):
    @seed(int(os.environ.get("SEED", "0")))
    @settings(
        max_examples=count,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
        report_multiple_bugs=False,
    )
    @given(histories(models, rounds))
    def each(history):
        check(*history)

    each()


def simulate(models, events):
    play(simulation.Simulation(models), events)


def test_the_planner_equals_a_full_build():
    for_each_history(simulate, 1500)


def _ignore(name):
    return lambda patch: patch.setattr(rules, name, lambda *_: None)


def _ignore_code(patch):
    code = simulation.Simulation._code
    patch.setattr(simulation.Simulation, "_code", lambda *a: replace(code(*a), fingerprint=""))


def _ignore_hidden_reads(patch):
    code = simulation.Simulation._code
    patch.setattr(
        simulation.Simulation,
        "_code",
        lambda self, node: replace(code(self, node), reads=node.declared),
    )


def _stop_at_views(patch):
    patch.setattr(world.World, "_definition", lambda *_: Reads())


def _reuse_errors(patch):
    patch.setattr(rules, "COMPLETE", rules.COMPLETE | {"error"})
    patch.setattr(rules, "_tampered", lambda *_: None)


def _forget_the_output(patch):
    finished = recording.Attempt.finished
    patch.setattr(recording.Attempt, "finished", lambda *a: replace(finished(*a), output=None))


@pytest.mark.parametrize(
    ("break_rule", "symptom"),
    [
        pytest.param(_ignore("_moved"), "stale|wrong", id="inputs"),
        pytest.param(_ignore("_tampered"), "stale|wrong", id="own relation"),
        pytest.param(_ignore_code, "stale|wrong", id="code"),
        pytest.param(_ignore_hidden_reads, "stale|wrong", id="hidden inputs"),
        pytest.param(_stop_at_views, "stale|wrong", id="views"),
        pytest.param(_reuse_errors, "stale|wrong", id="failures"),
        pytest.param(_forget_the_output, "not idle", id="recording"),
    ],
)
def test_a_broken_rule_is_caught(monkeypatch, break_rule, symptom):
    break_rule(monkeypatch)
    with pytest.raises(AssertionError, match=symptom):
        for_each_history(simulate, 1500)


@pytest.mark.timeout(0 if "HISTORIES" in os.environ else 600)
def test_real_dbt_equals_a_full_build(warehouse, tmp_path_factory):
    twin = DbtProject(tmp_path_factory.mktemp("twin"), warehouse)

    def check(models, events):
        system = Real(models, tmp_path_factory.mktemp("history"), warehouse, twin)
        play(system, events, restores_views=warehouse is not None)

    for_each_history(check, int(os.environ.get("HISTORIES", "2")), models=5, rounds=3)
