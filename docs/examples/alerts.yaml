# Prometheus rules for the metrics of ddprun --metrics-file.
groups:
  - name: ddprun
    rules:
      - alert: TrainingStalled
        expr: ddprun_time_since_progress_seconds > 1800
        annotations:
          summary: "{{ $labels.run_id }} has made no progress on {{ $labels.instance }} for 30 minutes"
      - alert: TrainingKeepsRestarting
        expr: |
          sum by (run_id, instance) (ddprun_restarts_total)
            - (sum by (run_id, instance) (ddprun_restarts_total offset 1h)
               or 0 * sum by (run_id, instance) (ddprun_restarts_total)) >= 3
        annotations:
          summary: "{{ $labels.run_id }} has restarted three times in an hour"
      - alert: LauncherGone
        expr: |
          time() - ddprun_updated_timestamp_seconds > 300
            unless on (run_id, instance) ddprun_exit_code
        annotations:
          summary: "the launcher of {{ $labels.run_id }} on {{ $labels.instance }} was killed or is frozen"
