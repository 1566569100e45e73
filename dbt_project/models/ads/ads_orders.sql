with orders as (
    select * from {{ ref('stg_orders') }}
),

totals as (
    select * from {{ ref('int_order_totals') }}
),

payments as (
    select * from {{ ref('int_order_payments') }}
)

select
    orders.order_id,
    orders.customer_id,
    orders.store_id,
    orders.order_status,
    orders.ordered_at,
    cast(orders.ordered_at as date) as order_date,
    cast(coalesce(totals.units, 0) as integer) as units,
    {{ money('coalesce(totals.order_amount, 0)') }} as order_amount,
    {{ money('coalesce(payments.paid_amount, 0)') }} as paid_amount,
    greatest(orders.loaded_at, totals.loaded_at, payments.loaded_at) as loaded_at
from orders
left join totals on totals.order_id = orders.order_id
left join payments on payments.order_id = orders.order_id
