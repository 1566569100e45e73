select
    id as product_id,
    name as product_name,
    category,
    {{ cents_to_money('price_cents') }} as list_price
from {{ source('raw', 'products') }}
