seeds:
  - name: countries
    description: One row for each country that we sell in, with its sales region.
    columns:
      - name: country_code
        description: ISO 3166-1 alpha-2.
        data_tests: [not_null, unique]
