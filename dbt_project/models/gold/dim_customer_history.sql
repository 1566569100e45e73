with versions as (
    select * from {{ ref('customers_snapshot') }}
),

countries as (
    select * from {{ ref('countries') }}
)

select
    versions.dbt_scd_id as customer_version_id,
    versions.customer_id,
    countries.country_name,
    countries.region,
    versions.dbt_valid_from as valid_from,
    versions.dbt_valid_to as valid_to
from versions
left join countries on countries.country_code = versions.country_code
