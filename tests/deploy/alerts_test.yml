rule_files: [../../deploy/prometheus/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'guardband_judged_steps_total', values: '0+600x120'}
      - {series: 'guardband_violations_total{limit="floor"}', values: '0+90x120'}
      - {series: 'guardband_violations_total{limit="wall"}', values: '0+30x120'}
      - {series: 'guardband_risk{limit="floor"}', values: '0.05x120'}
      - {series: 'guardband_risk{limit="wall"}', values: '0.05x120'}
      - {series: 'guardband_up', values: '1x60 0x60'}
      - {series: 'guardband_noise_deviation{limit="floor"}', values: '0.1x120'}
      - {series: 'guardband_excursion{limit="floor"}', values: '0.55x9 0.65 0x100'}
      - {series: 'guardband_parameter_drift{parameter="power"}', values: '0.2x19 0.3x20 0x80'}
      - {series: 'guardband_forecast_stale{signal="sun"}', values: '0x9 1x7 0x100'}
    promql_expr_test:
      - expr: count_over_time(ALERTS{alertstate="firing", alertname=~".*(Excursion|Drifted|Stale)"}[2h])
        eval_time: 100m
        exp_samples:
          - labels: '{alertname="GuardbandLargeExcursion", alertstate="firing", limit="floor", severity="critical"}'
            value: 1
          - labels: '{alertname="GuardbandParameterDrifted", alertstate="firing", parameter="power", severity="warning"}'
            value: 6
          - labels: '{alertname="GuardbandForecastStale", alertstate="firing", signal="sun", severity="warning"}'
            value: 3
      - expr: count by (alertname, limit) (ALERTS{alertstate="firing"})
        eval_time: 50m
        exp_samples:
          - {labels: '{alertname="GuardbandRiskExceeded", limit="floor"}', value: 1}
      - expr: count by (alertname) (ALERTS{alertstate="firing", limit=""})
        eval_time: 70m
        exp_samples:
          - {labels: '{alertname="GuardbandDaemonDown"}', value: 1}
