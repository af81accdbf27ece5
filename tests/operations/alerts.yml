rule_files: [../../deploy/alerts.yml]
tests:
  - name: rows that vanish are a mass delete, unless they are few or their node is down
    interval: 1m
    input_series:
      - {series: 'dolmen_table_rows{instance="deleted",table="druid_segments"}', values: 1000 1000 500}
      - {series: 'dolmen_table_rows{instance="dropped",table="druid_segments"}', values: 1000 1000 stale}
      - {series: 'dolmen_table_rows{instance="killed",table="druid_segments"}', values: 1000 1000 900}
      - {series: 'dolmen_table_rows{instance="down",table="druid_segments"}', values: 1000 1000 stale}
      - {series: 'dolmen_ready{instance="deleted"}', values: 1 1 1}
      - {series: 'dolmen_ready{instance="dropped"}', values: 1 1 1}
      - {series: 'dolmen_ready{instance="killed"}', values: 1 1 1}
      - {series: 'dolmen_ready{instance="down"}', values: 1 1 0}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DolmenMassDelete"})
        eval_time: 2m
        exp_samples:
          - {labels: '{instance="deleted"}', value: 1}
          - {labels: '{instance="dropped"}', value: 1}
  - name: two of three voters leave none to spare, and four of five leave one
    interval: 1m
    input_series:
      - {series: 'dolmen_voters{job="three"}', values: 3x15}
      - {series: 'dolmen_reachable_voters{job="three"}', values: 2x15}
      - {series: 'dolmen_voters{job="five"}', values: 5x15}
      - {series: 'dolmen_reachable_voters{job="five"}', values: 4x15}
    promql_expr_test:
      - expr: count by (job) (ALERTS{alertname="DolmenNoSpareVoter", alertstate="firing"})
        eval_time: 12m
        exp_samples:
          - {labels: '{job="three"}', value: 1}
  - name: a certificate is about to expire, unless it has a year or there is none
    interval: 1m
    input_series:
      - {series: 'dolmen_certificate_expiry_timestamp_seconds{instance="week"}', values: 604800}
      - {series: 'dolmen_certificate_expiry_timestamp_seconds{instance="year"}', values: 31536000}
      - {series: 'dolmen_certificate_expiry_timestamp_seconds{instance="none"}', values: Inf}
    promql_expr_test:
      - expr: count by (instance) (ALERTS{alertname="DolmenCertificateExpires"})
        eval_time: 0m
        exp_samples:
          - {labels: '{instance="week"}', value: 1}
