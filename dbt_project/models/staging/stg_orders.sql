select
    id as order_id,
    customer_id,
    store_id,
    status as order_status,
    ordered_at,
    _loaded_at as loaded_at
from {{ source('raw', 'orders') }}
