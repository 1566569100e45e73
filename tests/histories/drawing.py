"""Draws a graph of models and a history of things that happen to it.

Every relation has the columns id and v. A model's test fails on a v of `BAD` or more.
"""

from dataclasses import dataclass

from hypothesis import strategies as st

SOURCES = ("s0", "s1")
FIRST_ROWS = ((1, 1), (2, 2), (3, 3))
BAD = 100
LOGICS = ("copy", "plus", "parity", "small")


@dataclass(frozen=True)
class Model:
    name: str
    kind: str
    parents: tuple
    logic: str
    tested: bool
    hidden: bool
    """It reads its sources without source()."""


@dataclass(frozen=True)
class Load:
    change: str
    source: str
    id: int
    v: int


@dataclass(frozen=True)
class Edit:
    model: str
    logic: str


@dataclass(frozen=True)
class Tamper:
    model: str
    drop: bool


@dataclass(frozen=True)
class Run:
    selection: tuple
    by: str
    """ops, dbt, or crash: dbt-ops, killed just before its `writes`-th write to the ledger."""
    writes: int = 0


@st.composite
def models(draw, most):
    drawn = []
    for index in range(draw(st.integers(2, most))):
        earlier = st.sampled_from([*(model.name for model in reversed(drawn)), *SOURCES])
        kind = draw(st.sampled_from(["table", "view", "table", "incremental", "ephemeral"]))
        parents = tuple(draw(st.lists(earlier, min_size=1, max_size=2, unique=True)))
        logic = draw(st.sampled_from(LOGICS))
        drawn.append(
            Model(f"m{index}", kind, parents, logic, draw(st.booleans()), draw(st.booleans()))
        )
    return drawn


@st.composite
def histories(draw, most_models, most_rounds):
    """Rounds of a few changes and a run. The first and last runs are whole builds by dbt-ops."""
    graph = draw(models(most_models))
    names = st.sampled_from([model.name for model in graph])
    change = st.one_of(
        st.builds(
            Load,
            st.sampled_from(["insert", "update", "delete"]),
            st.sampled_from(SOURCES),
            st.integers(1, 4),
            st.sampled_from([0, 1, 2, 3, 7, BAD]),
        ),
        st.builds(Edit, names, st.sampled_from([*LOGICS, "broken"])),
        st.builds(Tamper, names, st.booleans()),
    )
    everything = tuple(model.name for model in graph)
    selections = st.just(everything) | st.lists(names, min_size=1, unique=True).map(tuple)
    run = st.builds(
        Run, selections, st.sampled_from(["ops", "ops", "dbt", "crash"]), st.integers(1, 6)
    )
    events = [Run(everything, "ops")]
    for last in reversed(range(draw(st.integers(2, most_rounds)))):
        events += draw(st.lists(change, min_size=1, max_size=3))
        events.append(draw(run) if last else Run(everything, "ops"))
    return graph, events
