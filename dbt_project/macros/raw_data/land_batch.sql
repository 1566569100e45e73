{# Does what a loader would: `dbt run-operation land_batch`. The catalogue is left alone. #}
{% macro land_batch(orders=12) %}
{% set count = orders | int %}
{% if count < 1 %}
    {% do exceptions.raise_compiler_error("orders must be a whole number, 1 or more") %}
{% endif %}

{% set batch %}
begin;

insert into raw.orders
{{ order_rows(next_ids('raw.orders', count), utc_now(), utc_now()) }};

insert into raw.order_items
{{ order_item_rows() }}
and orders._loaded_at = {{ utc_now() }};

insert into raw.payments
{{ payment_rows() }}
and orders._loaded_at = {{ utc_now() }};

insert into raw.page_views
{{ page_view_rows(next_ids('raw.page_views', 3 * count), utc_now(), utc_now()) }};

-- One customer moves, which gives the snapshot some history to record.
update raw.customers
set
    country = case when country = 'NL' then 'DE' else 'NL' end,
    updated_at = {{ utc_now() }},
    _loaded_at = {{ utc_now() }}
where id = (select id from raw.customers order by updated_at, id limit 1);

commit;
{% endset %}

{% do run_query(create_raw_tables()) %}
{% do run_query(batch) %}
{% do log("Landed " ~ count ~ " orders with their items, payments and page views.", info=true) %}
{% endmacro %}
