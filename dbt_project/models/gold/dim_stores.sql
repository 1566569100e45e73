with stores as (
    select * from {{ ref('stg_stores') }}
),

countries as (
    select * from {{ ref('countries') }}
)

select
    stores.store_id,
    stores.store_name,
    countries.country_name,
    countries.region
from stores
left join countries on countries.country_code = stores.country_code
