{#
    One row in ten outside production. Chosen by key, so that every run sees the same rows.
    The targets to sample are listed, so a new or renamed production target is left whole.
#}
{% macro sample(relation, key) -%}
    {%- if target.name | lower in ('dev', 'ci', 'postgres_ci') -%}
        (select * from {{ relation }} where {{ key }} % 10 = 0) as sampled
    {%- else -%}
        {{ relation }}
    {%- endif -%}
{%- endmacro %}
