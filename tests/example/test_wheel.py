"""The example ships in the wheel and the sdist, and nothing that running it left behind does."""

import os
import shutil
import subprocess
import sys
import tarfile
import zipfile
from pathlib import Path

import pytest

from ops_project.project.example import example_project

CHECKOUT = Path(__file__).parents[2]
LEFTOVERS = ("target/manifest.json", "logs/dbt.log", ".dbt-ops/ledger", "retail.duckdb")


@pytest.fixture(scope="module")
def dist(tmp_path_factory: pytest.TempPathFactory) -> Path:
    source = tmp_path_factory.mktemp("source")
    for file in CHECKOUT.glob("*.*"):
        if file.is_file():
            shutil.copy(file, source)
    shutil.copy(CHECKOUT / "LICENSE", source)
    for folder in ("ops_project", "dbt_project"):
        shutil.copytree(CHECKOUT / folder, source / folder)
    for name in LEFTOVERS:
        (source / "dbt_project" / name).parent.mkdir(exist_ok=True)
        (source / "dbt_project" / name).touch()
    subprocess.run([sys.executable, "-m", "hatchling", "build"], cwd=source, check=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(source / "dist/installed")
    return source / "dist"


def installed_example(dist: Path, cwd: Path) -> subprocess.CompletedProcess[str]:
    script = "from ops_project.project.example import example_project; print(example_project())"
    env = os.environ | {"PYTHONPATH": str(dist / "installed")}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, cwd=cwd, env=env, capture_output=True, text=True)


def test_a_checkout_uses_its_own() -> None:
    assert example_project() == CHECKOUT.resolve() / "dbt_project"


def test_the_sdist_holds_it_clean(dist: Path) -> None:
    with tarfile.open(next(dist.glob("*.tar.gz"))) as sdist:
        names = {name.partition("/dbt_project/")[2] for name in sdist.getnames()}
    assert "ops.yml" in names
    assert names.isdisjoint(LEFTOVERS)


def test_an_install_makes_a_clean_working_copy_once(dist: Path, tmp_path: Path) -> None:
    copy = tmp_path / "dbt_project"
    assert installed_example(dist, tmp_path).stdout == f"{copy}\n"
    assert list(tmp_path.iterdir()) == [copy]
    for name in (".gitignore", "seeds/countries.csv", "tests/generic/scd_type_2.sql"):
        assert (copy / name).read_bytes() == (example_project() / name).read_bytes()
    assert [name for name in LEFTOVERS if (copy / name).exists()] == []

    (copy / "ops.yml").write_text("automation: false")
    assert installed_example(dist, tmp_path).stdout == f"{copy}\n"
    assert (copy / "ops.yml").read_text() == "automation: false"


def test_a_folder_of_that_name_is_left_alone(dist: Path, tmp_path: Path) -> None:
    (tmp_path / "dbt_project").mkdir()
    assert "is in the way" in installed_example(dist, tmp_path).stderr
    assert list((tmp_path / "dbt_project").iterdir()) == []
