"""The SQL and tests of one business domain: two sources, ten models and twelve tests.

Names, columns and expressions are drawn for each domain, so that no two models share their SQL.
"""

from dataclasses import dataclass
from random import Random
from typing import Any

MODELS_PER_DOMAIN = 10
STATUSES = ("open", "paid", "shipped", "returned")
MACROS = """
{% macro to_units(column, scale=2) -%}
    cast({{ column }} / 100.0 as numeric(16, {{ scale }}))
{%- endmacro %}

{% macro row_key(columns) -%}
    md5({% for column in columns -%}
        coalesce(cast({{ column }} as {{ dbt.type_string() }}), '-')
        {{- " || '|' || " if not loop.last }}
    {%- endfor %})
{%- endmacro %}
"""
_PARTIES = ("customer", "supplier", "store", "carrier", "partner", "account", "vendor")
_EVENTS = ("order", "invoice", "shipment", "payment", "visit", "claim", "booking")
_MEASURES = ("amount", "fee", "discount", "tax", "cost", "margin", "refund", "tip")


@dataclass(frozen=True)
class Domain:
    number: int
    party: str
    event: str
    measures: tuple[str, ...]

    @classmethod
    def draw(cls, number: int) -> "Domain":
        dice = Random(number)
        measures = tuple(dice.sample(_MEASURES, dice.randint(2, 5)))
        return cls(number, dice.choice(_PARTIES), dice.choice(_EVENTS), measures)

    @property
    def name(self) -> str:
        return f"d{self.number:03}"

    @property
    def parties(self) -> str:
        return f"{self.name}_{self.party}s"

    @property
    def events(self) -> str:
        return f"{self.name}_{self.event}s"


def models(domain: Domain, neighbour: Domain) -> dict[str, str]:
    """By path under the domain's folder. The last model also reads the neighbour."""
    dice, first = Random(-domain.number), domain.measures[0]
    parties, events = domain.parties, domain.events
    party_id, event_id = f"{domain.party}_id", f"{domain.event}_id"
    units = ", ".join(f"{{{{ to_units('{m}_cents') }}}} as {m}" for m in domain.measures)
    totals = ", ".join(f"{dice.choice(('sum', 'max'))}({m}) as {m}" for m in domain.measures)
    sql = {
        f"staging/stg_{parties}": f"""
            with source as (select * from {{{{ source('{domain.name}', '{parties}') }}}})
            select id as {party_id}, {dice.choice(("trim", "upper", "lower"))}(name) as name,
                coalesce(region, 'unknown') as region, loaded_at
            from source""",
        f"staging/stg_{events}": f"""
            with source as (select * from {{{{ source('{domain.name}', '{events}') }}}}),
            renamed as (
                select id as {event_id}, party_id as {party_id}, lower(status) as status,
                    {units}, happened_at, loaded_at
                from source
            )
            select * from renamed""",
        f"intermediate/int_{events}_joined": f"""
            {{{{ config(materialized='ephemeral') }}}}
            select events.*, parties.region
            from {{{{ ref('stg_{events}') }}}} as events
            {dice.choice(("left", "inner"))} join {{{{ ref('stg_{parties}') }}}} as parties
                on events.{party_id} = parties.{party_id}
            where events.{first} >= {{{{ var('least_amount', 0) }}}}""",
        f"intermediate/int_{events}_ranked": f"""
            select {event_id}, {party_id}, {first}, happened_at,
                {dice.choice(("row_number", "rank"))}() over (
                    partition by {party_id} order by happened_at desc, {event_id}
                ) as recency
            from {{{{ ref('stg_{events}') }}}}""",
        f"marts/dim_{parties}": f"""
            select {{{{ row_key(['{party_id}', 'region']) }}}} as party_key,
                {party_id}, name, region,
                case when {party_id} < {dice.randint(10, 40)} then 'early' else 'late' end as cohort
            from {{{{ ref('stg_{parties}') }}}}""",
        f"marts/fct_{events}": f"""
            {{{{ config(materialized='incremental', unique_key='{event_id}') }}}}
            select * from {{{{ ref('int_{events}_joined') }}}}
            {{% if is_incremental() %}}
            where loaded_at >= (select max(loaded_at) from {{{{ this }}}})
            {{% endif %}}""",
        f"marts/agg_{events}_daily": f"""
            with events as (select * from {{{{ ref('fct_{events}') }}}})
            select cast(happened_at as date) as day, count(*) as events, {totals}
            from events
            group by 1""",
        f"marts/agg_{events}_by_status": f"""
            select region,
                {{% for status in {list(STATUSES[: dice.randint(2, 4)])} %}}
                sum(case when status = '{{{{ status }}}}' then {first} else 0 end)
                    as {{{{ status }}}}_{first},
                {{% endfor %}}
                count(distinct {party_id}) as parties
            from {{{{ ref('int_{events}_joined') }}}}
            group by region""",
        f"marts/rpt_{parties}_activity": f"""
            with parties as (select * from {{{{ ref('dim_{parties}') }}}}),
            recent as (
                select {party_id}, max(happened_at) as last_seen, sum({first}) as total
                from {{{{ ref('int_{events}_ranked') }}}}
                where recency <= {dice.randint(3, 30)}
                group by {party_id}
            )
            select parties.*, recent.last_seen, coalesce(recent.total, 0) as total
            from parties left join recent using ({party_id})""",
        f"marts/rpt_{domain.name}_comparison": f"""
            select 'own' as side, day, events from {{{{ ref('agg_{events}_daily') }}}}
            union all
            select 'neighbour', day, events from {{{{ ref('agg_{neighbour.events}_daily') }}}}""",
    }
    return {f"{path}.sql": text.replace("\n" + " " * 12, "\n") for path, text in sql.items()}


def properties(domain: Domain) -> dict[str, Any]:
    parties, events = domain.parties, domain.events
    party_id, event_id = f"{domain.party}_id", f"{domain.event}_id"
    key = ["unique", "not_null"]
    known = {"accepted_values": {"arguments": {"values": list(STATUSES)}}}
    related = {"relationships": {"arguments": {"to": f"ref('dim_{parties}')", "field": party_id}}}
    tests: dict[str, dict[str, list[Any]]] = {
        f"stg_{parties}": {party_id: key},
        f"stg_{events}": {event_id: key, "status": [known]},
        f"dim_{parties}": {"party_key": key},
        f"fct_{events}": {event_id: key, party_id: [related]},
        f"agg_{events}_daily": {"day": ["unique"]},
        f"rpt_{parties}_activity": {"total": ["not_null"]},
    }
    freshness = {"warn_after": {"count": 18, "period": "hour"}}
    source = {
        "name": domain.name,
        "schema": "raw",
        "config": {"loaded_at_field": "loaded_at", "freshness": freshness},
        "tables": [{"name": parties}, {"name": events}],
    }
    described = [
        {
            "name": model,
            "description": f"One row for each {next(iter(columns))}.",
            "columns": [{"name": name, "data_tests": listed} for name, listed in columns.items()],
        }
        for model, columns in tests.items()
    ]
    return {"sources": [source], "models": described}
