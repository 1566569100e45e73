select
    cast(date_trunc('week', order_date) as date) as week_start,
    product_id,
    cast(sum(quantity) as integer) as units,
    {{ money('sum(line_amount)') }} as revenue
from {{ ref('ads_order_lines') }}
where order_status = 'completed'
group by 1, 2
