"""The baseline in Dagster: dagster-dbt as its manual has it, with a sensor for the recipe."""

import json
import os
from pathlib import Path

import dagster as dg
from dagster_dbt import DbtCliResource, DbtProject, dbt_assets, get_asset_key_for_model

project = DbtProject(os.environ["DBT_PROJECT_DIR"])
STATE = Path(project.project_dir, "state")


@dbt_assets(manifest=project.manifest_path, project=project)
def models(context: dg.AssetExecutionContext, dbt: DbtCliResource):
    yield from dbt.cli(["build"], context=context).stream()


build_all = dg.define_asset_job("build_all", executor_def=dg.in_process_executor)


def _load_times(folder: Path) -> dict[str, str]:
    results = json.loads((folder / "sources.json").read_text())["results"]
    return {result["unique_id"]: result["max_loaded_at"] for result in results}


@dg.sensor(job=build_all)
def fresher_sources(dbt: DbtCliResource):
    """Compares the load times itself, which spares the baseline a `dbt ls`."""
    before = _load_times(STATE) if STATE.exists() else {}
    dbt.cli(["source", "freshness"], target_path=STATE).wait()
    fresher = [id for id, time in _load_times(STATE).items() if time > before.get(id, time)]
    if not fresher:
        return dg.SkipReason("No source is fresher.")
    children = json.loads(project.manifest_path.read_text())["child_map"]
    readers = [child.split(".")[-1] for id in fresher for child in children[id]]
    keys = [get_asset_key_for_model([models], name) for name in readers]
    downstream = dg.AssetSelection.assets(*keys).downstream().resolve([models])
    return dg.RunRequest(job_name="build_all", asset_selection=sorted(downstream))


defs = dg.Definitions(
    assets=[models],
    jobs=[build_all],
    sensors=[fresher_sources],
    resources={"dbt": DbtCliResource(project)},
)
