{# Overrides dbt's own, so that a test's `where` can say `__window__` for `window_days` ago. #}
{% macro get_where_subquery(relation) -%}
    {%- set where = config.get('where') -%}
    {%- if not where -%}
        {{ return(relation) }}
    {%- endif -%}
    {%- if '__window__' in where -%}
        {%- set start = "(current_date - " ~ var('window_days') | int ~ ")" -%}
        {%- set where = where | replace('__window__', start) -%}
    {%- endif -%}
    {{ return("(select * from " ~ relation ~ " where " ~ where ~ ") dbt_subquery") }}
{%- endmacro %}
