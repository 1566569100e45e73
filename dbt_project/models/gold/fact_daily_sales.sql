select
    order_date,
    store_id,
    cast(count(*) as integer) as orders,
    {{ money("sum(case when order_status = 'completed' then order_amount else 0 end)") }} as revenue,
    {{ money("sum(case when order_status = 'returned' then order_amount else 0 end)") }} as refunds
from {{ ref('fact_orders') }}
where order_status <> 'cancelled'
group by order_date, store_id
