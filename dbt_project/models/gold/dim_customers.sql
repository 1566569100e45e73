with customers as (
    select * from {{ ref('stg_customers') }}
),

countries as (
    select * from {{ ref('countries') }}
)

select
    customers.customer_id,
    customers.email,
    countries.country_name,
    countries.region
from customers
left join countries on countries.country_code = customers.country_code
