"""The benchmarks' project has the shape that the manual gives, and their ratios are of medians."""

from collections import Counter
from pathlib import Path

from benchmarks.figures import Row, lines
from benchmarks.project import generate
from tests.support.postgres import PostgresServer


def test_the_generated_project_builds(tmp_path: Path, warehouse: PostgresServer | None):
    generated = generate(tmp_path, 20, warehouse)
    nodes = generated.project.ops("build", "--json").ok().nodes
    assert Counter(id.split(".")[0] for id in nodes) == {"model": 18, "test": 24}
    generated.land()
    assert len(generated.project.ops("build", "--json").ok().names("build")) == 14


def test_a_row_shows_the_ratio_of_medians_and_whether_it_is_enough():
    row = Row("work", "other", 3)
    assert lines([(row, 1, 4), (row, 2, 5), (row, 90, None)], 5000, "DuckDB") == [
        "| work | 5,000 | DuckDB | 2 s | other | 4.5 s | 2.25 | 3, missed | 3 |"
    ]
