{# Made-up rows. Each follows from its id, so DuckDB and PostgreSQL get the same ones. #}

{% macro order_rows(ids, ordered_at, loaded_at) %}
select
    id,
    1 + id * 17 % 59 as customer_id,
    1 + id % 13 % 4 as store_id,
    case
        when id % 23 = 0 then 'cancelled'
        when id % 31 = 0 then 'returned'
        else 'completed'
    end as status,
    {{ ordered_at }} as ordered_at,
    {{ loaded_at }} as _loaded_at
from {{ ids }}
{% endmacro %}


{% macro order_item_rows() %}
select
    orders.id * 10 + lines.line as id,
    orders.id as order_id,
    products.id as product_id,
    1 + (orders.id + lines.line) % 5 % 3 as quantity,
    products.price_cents as unit_price_cents,
    orders._loaded_at
from raw.orders
cross join (values (1), (2), (3)) as lines (line)
inner join raw.products on products.id = 1 + (orders.id + 3 * lines.line) % 7
where lines.line <= 1 + orders.id % 3
{% endmacro %}


{% macro payment_rows() %}
select
    orders.id,
    orders.id as order_id,
    {{ pick(['card', 'card', 'wallet', 'card', 'bank_transfer'], 'orders.id') }} as method,
    totals.amount_cents,
    orders._loaded_at
from raw.orders
inner join (
    select order_id, cast(sum(quantity * unit_price_cents) as integer) as amount_cents
    from raw.order_items
    group by order_id
) as totals on totals.order_id = orders.id
where orders.status <> 'cancelled'
{% endmacro %}


{% macro page_view_rows(ids, viewed_at, loaded_at) %}
select
    id,
    1 + id * 7 % 59 as customer_id,
    {{ pick(['search', 'direct', 'email', 'search', 'social'], 'id') }} as channel,
    {{ viewed_at }} as viewed_at,
    {{ loaded_at }} as _loaded_at
from {{ ids }}
{% endmacro %}


{% macro numbers(first, last) -%}
(select cast(n as integer) as id from generate_series({{ first }}, {{ last }}) as series (n)) as ids
{%- endmacro %}


{% macro next_ids(table, count) -%}
(
    select id + (select coalesce(max(id), 0) from {{ table }}) as id from {{ numbers(1, count) }}
) as next_ids
{%- endmacro %}


{% macro pick(choices, number) -%}
(array['{{ choices | join("', '") }}'])[1 + {{ number }} % {{ choices | length }}]
{%- endmacro %}


{# The start of the transaction, so every row of a batch has the same stamp. #}
{% macro utc_now() -%}
timezone('UTC', now())
{%- endmacro %}
