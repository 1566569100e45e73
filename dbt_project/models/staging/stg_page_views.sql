select
    id as page_view_id,
    customer_id,
    channel,
    viewed_at
from {{ sample(source('raw', 'page_views'), 'id') }}
