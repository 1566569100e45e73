with orders as (
    select * from {{ ref('ads_orders') }}
),

page_views as (
    select * from {{ ref('stg_page_views') }}
),

touches as (
    select
        orders.order_id,
        orders.customer_id,
        page_views.channel,
        row_number() over (
            partition by orders.order_id
            order by page_views.viewed_at desc, page_views.page_view_id desc
        ) as recency
    from orders
    inner join page_views
        on page_views.customer_id = orders.customer_id
        and page_views.viewed_at <= orders.ordered_at
)

select order_id, customer_id, channel
from touches
where recency = 1
