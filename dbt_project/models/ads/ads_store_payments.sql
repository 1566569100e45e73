{{ config(materialized='view') }}

{% set methods_query %}
    select distinct payment_method from {{ ref('stg_payments') }}
    where payment_method is not null
    order by payment_method
{% endset %}
{% set methods = run_query(methods_query).columns[0].values() if execute else [] %}

with payments as (
    select * from {{ ref('stg_payments') }}
),

orders as (
    select * from {{ ref('stg_orders') }}
)

select
    orders.store_id,
    {%- for method in methods %}
    sum(
        case when payments.payment_method = '{{ dbt.escape_single_quotes(method) }}'
        then payments.amount else 0 end
    ) as {{ adapter.quote(method | replace('"', '""') ~ '_amount') }},
    {%- endfor %}
    sum(payments.amount) as total_amount
from payments
inner join orders on orders.order_id = payments.order_id
group by orders.store_id
