select
    date_trunc('hour', ordered_at) as sales_hour,
    store_id,
    cast(count(*) as integer) as orders,
    {{ money('sum(order_amount)') }} as revenue
from {{ ref('fact_orders') }}
where order_status = 'completed'
group by 1, 2
