select
    order_id,
    sum(quantity) as units,
    sum(quantity * unit_price) as order_amount,
    max(loaded_at) as loaded_at
from {{ ref('stg_order_items') }}
group by order_id
