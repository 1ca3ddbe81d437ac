# For the /metrics of `guardband watch`, scraped under the job name "guardband".
groups:
  - name: guardband
    rules:
      - alert: GuardbandViewerDown
        expr: up{job="guardband"} == 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The viewer does not answer, so no other guardband alert can fire."}
      - alert: GuardbandDaemonDown
        expr: guardband_up == 0
        for: 15s
        labels: {severity: critical}
        annotations: {summary: "The daemon is silent; the plant should be on its safe input."}
      - alert: GuardbandPlantLost
        expr: guardband_plant_connected == 0 and guardband_up == 1
        for: 15s
        labels: {severity: critical}
        annotations: {summary: "The daemon has no bridge or simulator."}
      - alert: GuardbandTripped
        expr: guardband_mode{mode="fault"} == 1
        labels: {severity: critical}
        annotations: {summary: "A fault is latched; `guardband ctl status` names it."}
      - alert: GuardbandNotInControl
        expr: guardband_mode{mode=~"disarmed|manual"} == 1
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "The plant has been {{ $labels.mode }} for 15 minutes."}
      # Violations come in runs, so this asks for twice the risk over six hours, and ten of them.
      - alert: GuardbandRiskExceeded
        expr: >-
          increase(guardband_violations_total[6h])
            / ignoring(limit) group_left increase(guardband_judged_steps_total[6h])
            > 2 * guardband_risk
          and increase(guardband_violations_total[6h]) >= 10
        for: 15m
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.limit }} is broken more than twice as often as its risk."}
      # In any mode, and however brief. Noise's own spread is the scale, so it suits any unit.
      - alert: GuardbandLargeExcursion
        expr: guardband_excursion > 6 * guardband_noise_deviation
        labels: {severity: critical}
        annotations: {summary: "{{ $labels.limit }} was crossed by {{ $value | humanize }}, far more than noise explains."}
      - alert: GuardbandParameterDrifted
        expr: guardband_parameter_drift > 0.25
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.parameter }} is at least {{ $value | humanizePercentage }} off its stated value."}
      - alert: GuardbandForecastStale
        expr: guardband_forecast_stale == 1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "The forecast of {{ $labels.signal }} is late, short or missing."}
      - alert: GuardbandGivingWay
        expr: rate(guardband_infeasible_steps_total[10m]) / rate(guardband_steps_total[10m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "On over a tenth of the steps, no input can meet the limits."}
      - alert: GuardbandSensorFaults
        expr: rate(guardband_sensor_fault_steps_total[10m]) / rate(guardband_steps_total[10m]) > 0.1
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over a tenth of the steps lack a reading."}
      - alert: GuardbandMissingTicks
        expr: rate(guardband_missed_ticks_total[10m]) / rate(guardband_steps_total[10m]) > 0.01
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "Over 1% of ticks are missed."}
      - alert: GuardbandLogFailing
        expr: guardband_log_failing == 1 or increase(guardband_log_dropped_records_total[10m]) > 0
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "The log's disk is full or stalled; control goes on."}
