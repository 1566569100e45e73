select
    cast(viewed_at as date) as view_date,
    channel,
    cast(count(*) as integer) as page_views,
    cast(count(distinct customer_id) as integer) as visitors
from {{ ref('stg_page_views') }}
group by 1, 2
