"""A generated dbt project, with its raw tables in a warehouse of its own."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from benchmarks.models import MACROS, MODELS_PER_DOMAIN, STATUSES, Domain, models, properties
from tests.support.postgres import PostgresServer
from tests.support.projects import DbtProject

THREADS = 4
_PARTIES, _EVENTS = 50, 1000
_NOW = "cast(now() at time zone 'UTC' as timestamp)"


@dataclass(frozen=True)
class Generated:
    project: DbtProject
    domains: tuple[Domain, ...]

    @property
    def path(self) -> Path:
        return self.project.path

    def land(self, rows: int = 10) -> None:
        """Append rows to one source."""
        domain = self.domains[len(self.domains) // 2]
        [(last,)] = self.project.sql(f"select max(id) from raw.{domain.events}")
        self.project.sql(f"insert into raw.{domain.events} {_events(domain, last + 1, rows)}")


def generate(folder: Path, size: int, server: PostgresServer | None = None) -> Generated:
    """`size` models, with a source for every five and six tests for every five."""
    project = DbtProject(folder, server, name="bench", threads=THREADS)
    domains = tuple(Domain.draw(number) for number in range(size // MODELS_PER_DOMAIN))
    layers: dict[str, Any] = {"marts": {"+materialized": "table"}}
    project.configure({"models": {"bench": layers}}).write("macros/columns.sql", MACROS)
    for domain in domains:
        for path, sql in models(domain, domains[domain.number - 1]).items():
            project.write(f"models/{path}", sql)
        project.write(f"models/{domain.name}.yml", yaml.safe_dump(properties(domain)))
    project.sql("create schema raw")
    for start in range(0, len(domains), 50):  # PostgreSQL limits a transaction's locks.
        project.sql(";".join(map(_raw_tables, domains[start : start + 50])))
    return Generated(project, domains)


def _raw_tables(domain: Domain) -> str:
    return f"""
        create table raw.{domain.parties} as
        select i as id, 'name ' || i as name, 'region ' || i % 7 as region, {_NOW} as loaded_at
        from generate_series(1, {_PARTIES}) as series(i);
        create table raw.{domain.events} as {_events(domain, 1, _EVENTS)}"""


def _events(domain: Domain, first: int, rows: int) -> str:
    statuses = " ".join(f"when {at} then '{status}'" for at, status in enumerate(STATUSES))
    cents = (f"i % {997 + at} * 13 as {m}_cents" for at, m in enumerate(domain.measures))
    return f"""
        select i as id, 1 + i % {_PARTIES} as party_id,
            case i % {len(STATUSES)} {statuses} end as status, {", ".join(cents)},
            timestamp '2024-01-01' + i % 2000 * interval '1 hour' as happened_at,
            {_NOW} as loaded_at
        from generate_series({first}, {first + rows - 1}) as series(i)"""
