selectors:
  - name: sales_dashboard_daily
    description: The daily models behind the executive dashboard, less the quarantined ones.
    definition:
      intersection:
        - {method: exposure, value: sales_exec_dashboard, parents: true}
        - {method: tag, value: daily}
        - exclude:
            - {method: tag, value: quarantined}

  - name: sales_dashboard_weekly
    description: The weekly models behind the executive dashboard, less the quarantined ones.
    definition:
      intersection:
        - {method: exposure, value: sales_exec_dashboard, parents: true}
        - {method: tag, value: weekly}
        - exclude:
            - {method: tag, value: quarantined}

  - name: skip_views_but_test_views
    description: Everything but the views, and every test, including those on views.
    definition:
      union:
        - union:
            - {method: fqn, value: "*"}
            - exclude:
                - {method: config.materialized, value: view}
        - {method: resource_type, value: test}
        - {method: resource_type, value: unit_test}
