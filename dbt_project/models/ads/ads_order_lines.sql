with items as (
    select * from {{ ref('stg_order_items') }}
),

orders as (
    select * from {{ ref('ads_orders') }}
)

select
    items.order_item_id,
    items.order_id,
    items.product_id,
    orders.order_status,
    orders.order_date,
    items.quantity,
    {{ money('items.quantity * items.unit_price') }} as line_amount
from items
inner join orders on orders.order_id = items.order_id
