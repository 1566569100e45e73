select
    id as order_item_id,
    order_id,
    product_id,
    quantity,
    {{ cents_to_money('unit_price_cents') }} as unit_price,
    _loaded_at as loaded_at
from {{ source('raw', 'order_items') }}
