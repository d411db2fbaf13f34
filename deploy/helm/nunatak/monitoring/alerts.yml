# Prometheus rules for Nunatak. docs/monitoring.md says what to do about each alert.
#
# The name of the scrape job must contain `nunatak`. All replicas report the same figures for what is in
# the database, so those rules take the maximum, and fire once for an installation.
groups:
  - name: nunatak
    rules:
      - alert: NunatakMissing
        expr: absent(nunatak_build_info)
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica of Nunatak is being scraped.

      - alert: NunatakReplicaDown
        expr: up{job=~".*nunatak.*"} == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "The replica {{ $labels.instance }} does not answer."

      - alert: NunatakDatabaseDown
        expr: nunatak_database_up == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "The replica {{ $labels.instance }} gets no answer from its database."

      - alert: NunatakRequestsFailing
        expr: |
          sum by (job) (rate(nunatak_http_requests_total{status=~"5..", route!~"/health/.*|/metrics"}[5m]))
          / sum by (job) (rate(nunatak_http_requests_total{route!~"/health/.*|/metrics"}[5m])) > 0.05
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of requests end in a server error."

      - alert: NunatakLoadsSlow
        expr: |
          histogram_quantile(0.99, sum by (job, le) (
            rate(nunatak_http_request_duration_seconds_bucket{method="GET", route=~".*/tables/[{]table[}]"}[5m])
          )) > 2.5
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: One in a hundred table loads takes more than 2.5 seconds.

      - alert: NunatakJobFailed
        expr: time() - max by (job, queue) (nunatak_jobs_last_failure_timestamp_seconds > 0) < 3600
        labels: { severity: warning }
        annotations:
          summary: "A job in the queue {{ $labels.queue }} has failed in the last hour."

      - alert: NunatakJobsRetrying
        expr: max by (job, queue) (nunatak_jobs_retrying) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: "For half an hour, {{ $labels.queue }} jobs have needed further attempts."

      - alert: NunatakJobsWaiting
        expr: max by (job, queue) (nunatak_jobs_longest_wait_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A job in the queue {{ $labels.queue }} has waited more than an hour for a worker."

      - alert: NunatakVendingFails
        expr: sum by (job, cause) (increase(nunatak_vending_failures_total[15m])) > 0
        for: 20m
        labels: { severity: warning }
        annotations:
          summary: "A cloud keeps refusing credentials for engines, with {{ $labels.cause }}."

      - alert: NunatakWebhookFailing
        expr: max by (job) (nunatak_webhooks_failing) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: A webhook's receiver does not take its events.

      - alert: NunatakWebhookBehind
        expr: max by (job) (nunatak_webhook_backlog) > 10000
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "A webhook is {{ $value }} events behind."

      - alert: NunatakTablesUnhealthy
        expr: max by (job) (nunatak_tables_unhealthy) > 0
        for: 1d
        labels: { severity: info }
        annotations:
          summary: For a whole day, there have been tables that need maintenance.

      - alert: NunatakConnectionsExhausted
        expr: |
          avg_over_time(nunatak_database_connections{state="busy"}[5m])
          / ignoring (state) nunatak_database_connection_limit > 0.7
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "The replica {{ $labels.instance }} has most of its database connections in use."

      - alert: NunatakShortOfMemory
        expr: |
          increase(nunatak_memory_refusals_total[10m]) > 0
          or nunatak_memory_resident_bytes / nunatak_memory_limit_bytes > 0.9
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "The replica {{ $labels.instance }} is short of memory."
