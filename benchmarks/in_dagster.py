"""Benchmarks of Dagster's side. One server runs at a time, so that neither slows the other."""

import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from itertools import zip_longest

from benchmarks import server
from benchmarks.bench import Bench
from benchmarks.figures import Row, Sample
from benchmarks.measuring import measure
from benchmarks.project import Generated

_STOCK = "stock dagster-dbt"
_LOAD = "import {} as module; module.defs.get_repository_def().load_all_definitions()"
_EVERYTHING = {"jobName": "build_all"}


def definitions(bench: Bench) -> Iterator[Sample]:
    """In a new process, imports included, from a project that is already parsed."""

    def load(copy: Generated, module: str) -> float:
        return measure(copy.path, "python", "-c", _LOAD.format(module)).seconds

    load(bench.ours, "ops_project.definitions")
    for _ in range(bench.repeats):
        theirs = (
            load(bench.theirs, "benchmarks.stock_definitions") if bench.with_baselines else None
        )
        ours = load(bench.ours, "ops_project.definitions")
        yield Row("Loading the definitions", _STOCK, 1), ours, theirs


def sensor(bench: Bench) -> Iterator[Sample]:
    bench.ours.project.write("ops.yml", {"sensor": {"settle_seconds": 0}})
    idle = Row("An idle sensor tick", "`dbt source freshness`", 20 if bench.server else 50)
    loaded = Row("One source changed: a tick and its run", f"{_STOCK} with the recipe", 3)
    lineage = Row("The lineage page's query", _STOCK)
    ours: dict[Row, list[float]] = defaultdict(list)
    theirs: dict[Row, list[float]] = defaultdict(list)
    with server.ours(bench.ours.path) as running:
        running.tick()
        ours[loaded] = _ticks_and_runs(bench, bench.ours, running)
        running.tick()
        ours[idle] = [_timed(running.tick) for _ in range(5 * bench.repeats)]
        ours[lineage] = [_timed(running.lineage) for _ in range(bench.repeats)]
    if bench.with_baselines:
        with server.stock(bench.theirs.path) as running:
            running.tick()
            theirs[loaded] = _ticks_and_runs(bench, bench.theirs, running)
            theirs[lineage] = [_timed(running.lineage) for _ in range(bench.repeats)]
        theirs[idle] = [bench.dbt("source", "freshness").seconds for _ in range(bench.repeats)]
    for row, figures in ours.items():
        yield from ((row, *pair) for pair in zip_longest(figures, theirs[row]))


def launch(bench: Bench) -> Iterator[Sample]:
    """From the click to the run's end, on an empty warehouse."""
    row = Row("A full run launched from the webserver", _STOCK, 2.5)
    for _ in range(bench.slow_repeats):
        with server.ours(bench.generate().path) as running:
            ours, theirs = _timed(running.run, _EVERYTHING), None
        if bench.with_baselines:
            measure(folder := bench.generate().path, "dbt", "parse")
            with server.stock(folder) as running:
                theirs = _timed(running.run, _EVERYTHING)
        yield row, ours, theirs


def _ticks_and_runs(bench: Bench, copy: Generated, running: server.Server) -> list[float]:
    def tick_and_run() -> None:
        [request] = running.tick()
        running.run(request)

    seconds = []
    for _ in range(bench.repeats):
        copy.land()
        seconds.append(_timed(tick_and_run))
    return seconds


def _timed(work: Callable[..., object], *args: object) -> float:
    started = time.perf_counter()
    work(*args)
    return time.perf_counter() - started
