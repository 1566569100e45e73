retail:
  target: prod
  outputs:
    prod: &duckdb
      type: duckdb
      # Beside this file, whichever folder dbt is started from.
      path: "{{ flags.PROFILES_DIR }}/retail.duckdb"
      schema: analytics
      threads: 4
      # One process at a time may open the file, so wait for a run that has it.
      retries:
        connect_attempts: 8
    dev:
      <<: *duckdb
      schema: dev
    ci:
      <<: *duckdb
      schema: ci

    postgres: &postgres
      type: postgres
      host: "{{ env_var('PGHOST', '127.0.0.1') }}"
      port: "{{ env_var('PGPORT', '5432') | as_number }}"
      user: "{{ env_var('PGUSER', 'postgres') }}"
      password: "{{ env_var('PGPASSWORD', '') }}"
      dbname: "{{ env_var('PGDATABASE', 'retail') }}"
      schema: analytics
      threads: 4
    postgres_ci:
      <<: *postgres
      schema: ci
