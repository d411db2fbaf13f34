# Cases for `promtool test rules`. Each has a time at which its alert is silent, and one at which it fires.
rule_files: [../../deploy/helm/nunatak/monitoring/alerts.yml]
evaluation_interval: 1m
tests:
  - name: The last replica goes after 10 minutes.
    interval: 1m
    input_series:
      - series: 'nunatak_build_info{job="nunatak", instance="a"}'
        values: 1x10 stale
    alert_rule_test:
      - { alertname: NunatakMissing, eval_time: 14m }
      - alertname: NunatakMissing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: critical }
            exp_annotations: { summary: "No replica of Nunatak is being scraped." }

  - name: One replica goes, and so does another job's target.
    interval: 1m
    input_series:
      - series: 'up{job="nunatak", instance="a"}'
        values: 1x5 0x20
      - series: 'up{job="nunatak", instance="b"}'
        values: 1x30
      - series: 'up{job="node", instance="a"}'
        values: 0x30
    alert_rule_test:
      - { alertname: NunatakReplicaDown, eval_time: 9m }
      - alertname: NunatakReplicaDown
        eval_time: 12m
        exp_alerts:
          - exp_labels: { job: nunatak, instance: a, severity: warning }
            exp_annotations: { summary: "The replica a does not answer." }

  - name: A failover takes a minute, and an outage longer.
    interval: 1m
    input_series:
      - series: 'nunatak_database_up{job="nunatak", instance="a"}'
        values: 1 0 0 1 1 0x10
    alert_rule_test:
      - { alertname: NunatakDatabaseDown, eval_time: 2m }
      - alertname: NunatakDatabaseDown
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: nunatak, instance: a, severity: critical }
            exp_annotations: { summary: "The replica a gets no answer from its database." }

  - name: Probes fail all along, and half of the requests after 15 minutes.
    interval: 1m
    input_series:
      - series: 'nunatak_http_requests_total{job="nunatak", instance="a", route="/health/ready", status="503"}'
        values: 0+600x40
      - series: 'nunatak_http_requests_total{job="nunatak", instance="a", route="/v1/config", status="200"}'
        values: 0+60x40
      - series: 'nunatak_http_requests_total{job="nunatak", instance="a", route="/v1/config", status="503"}'
        values: 0x15 60+60x25
    alert_rule_test:
      - { alertname: NunatakRequestsFailing, eval_time: 15m }
      - alertname: NunatakRequestsFailing
        eval_time: 30m
        exp_alerts:
          - exp_labels: { job: nunatak, severity: critical }
            exp_annotations: { summary: "50% of requests end in a server error." }

  - name: Loads take more than 2.5 seconds after 20 minutes.
    interval: 1m
    input_series:
      - series: 'nunatak_http_request_duration_seconds_bucket{job="nunatak", instance="a", method="GET", route="/v1/{prefix}/namespaces/{namespace}/tables/{table}", le="2.5"}'
        values: 0+60x20 1200x30
      - series: 'nunatak_http_request_duration_seconds_bucket{job="nunatak", instance="a", method="GET", route="/v1/{prefix}/namespaces/{namespace}/tables/{table}", le="10"}'
        values: 0+60x50
      - series: 'nunatak_http_request_duration_seconds_bucket{job="nunatak", instance="a", method="GET", route="/v1/{prefix}/namespaces/{namespace}/tables/{table}", le="+Inf"}'
        values: 0+60x50
    alert_rule_test:
      - { alertname: NunatakLoadsSlow, eval_time: 20m }
      - alertname: NunatakLoadsSlow
        eval_time: 45m
        exp_alerts:
          - exp_labels: { job: nunatak, severity: warning }
            exp_annotations: { summary: "One in a hundred table loads takes more than 2.5 seconds." }

  - name: A job fails at minute 10, and both replicas report it.
    interval: 1m
    input_series:
      - series: 'nunatak_jobs_last_failure_timestamp_seconds{job="nunatak", instance="a", queue="compaction"}'
        values: 0x9 600x90
      - series: 'nunatak_jobs_last_failure_timestamp_seconds{job="nunatak", instance="b", queue="compaction"}'
        values: 0x9 600x90
    alert_rule_test:
      - { alertname: NunatakJobFailed, eval_time: 5m }
      - { alertname: NunatakJobFailed, eval_time: 75m }
      - alertname: NunatakJobFailed
        eval_time: 11m
        exp_alerts:
          - exp_labels: { job: nunatak, queue: compaction, severity: warning }
            exp_annotations: { summary: "A job in the queue compaction has failed in the last hour." }

  - name: A purge gets through after 10 minutes, and the next does not.
    interval: 1m
    input_series:
      - series: 'nunatak_jobs_retrying{job="nunatak", instance="a", queue="purge"}'
        values: 1x10 0x5 1x40
    alert_rule_test:
      - { alertname: NunatakJobsRetrying, eval_time: 35m }
      - alertname: NunatakJobsRetrying
        eval_time: 50m
        exp_alerts:
          - exp_labels: { job: nunatak, queue: purge, severity: warning }
            exp_annotations: { summary: "For half an hour, purge jobs have needed further attempts." }

  - name: No process takes a job.
    interval: 1m
    input_series:
      - series: 'nunatak_jobs_longest_wait_seconds{job="nunatak", instance="a", queue="import"}'
        values: 0+60x80
    alert_rule_test:
      - { alertname: NunatakJobsWaiting, eval_time: 60m }
      - alertname: NunatakJobsWaiting
        eval_time: 70m
        exp_alerts:
          - exp_labels: { job: nunatak, queue: import, severity: warning }
            exp_annotations: { summary: "A job in the queue import has waited more than an hour for a worker." }

  - name: A receiver stays down.
    interval: 1m
    input_series:
      - series: 'nunatak_webhooks_failing{job="nunatak", instance="a"}'
        values: 1x30
    alert_rule_test:
      - { alertname: NunatakWebhookFailing, eval_time: 10m }
      - alertname: NunatakWebhookFailing
        eval_time: 20m
        exp_alerts:
          - exp_labels: { job: nunatak, severity: warning }
            exp_annotations: { summary: "A webhook's receiver does not take its events." }

  - name: A backlog grows beyond the limit.
    interval: 1m
    input_series:
      - series: 'nunatak_webhook_backlog{job="nunatak", instance="a"}'
        values: 9000x20 20000x20
    alert_rule_test:
      - { alertname: NunatakWebhookBehind, eval_time: 20m }
      - alertname: NunatakWebhookBehind
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: nunatak, severity: warning }
            exp_annotations: { summary: "A webhook is 20000 events behind." }

  - name: Nobody maintains the tables.
    interval: 1m
    input_series:
      - series: 'nunatak_tables_unhealthy{job="nunatak", instance="a"}'
        values: 3x1500
    alert_rule_test:
      - { alertname: NunatakTablesUnhealthy, eval_time: 23h }
      - alertname: NunatakTablesUnhealthy
        eval_time: 1450m
        exp_alerts:
          - exp_labels: { job: nunatak, severity: info }
            exp_annotations: { summary: "For a whole day, there have been tables that need maintenance." }

  - name: The pool fills up after 15 minutes.
    interval: 1m
    input_series:
      - series: 'nunatak_database_connections{job="nunatak", instance="a", state="busy"}'
        values: 2x15 15x30
      - series: 'nunatak_database_connections{job="nunatak", instance="a", state="idle"}'
        values: 14x15 1x30
      - series: 'nunatak_database_connection_limit{job="nunatak", instance="a"}'
        values: 16x45
    alert_rule_test:
      - { alertname: NunatakConnectionsExhausted, eval_time: 15m }
      - alertname: NunatakConnectionsExhausted
        eval_time: 35m
        exp_alerts:
          - exp_labels: { job: nunatak, instance: a, severity: warning }
            exp_annotations: { summary: "The replica a has most of its database connections in use." }

  - name: One refusal passes, and later they keep coming.
    interval: 1m
    input_series:
      - series: 'nunatak_memory_refusals_total{job="nunatak", instance="a"}'
        values: 0 1x30 2+1x30
    alert_rule_test:
      - { alertname: NunatakShortOfMemory, eval_time: 20m }
      - alertname: NunatakShortOfMemory
        eval_time: 55m
        exp_alerts:
          - exp_labels: { job: nunatak, instance: a, severity: warning }
            exp_annotations: { summary: "The replica a is short of memory." }

  - name: The process comes close to its limit.
    interval: 1m
    input_series:
      - series: 'nunatak_memory_resident_bytes{job="nunatak", instance="a"}'
        values: 500x20 950x30
      - series: 'nunatak_memory_limit_bytes{job="nunatak", instance="a"}'
        values: 1000x50
    alert_rule_test:
      - { alertname: NunatakShortOfMemory, eval_time: 20m }
      - alertname: NunatakShortOfMemory
        eval_time: 40m
        exp_alerts:
          - exp_labels: { job: nunatak, instance: a, severity: warning }
            exp_annotations: { summary: "The replica a is short of memory." }

  - name: One credential is not vended, and later none is.
    interval: 1m
    input_series:
      - series: 'nunatak_vending_failures_total{job="nunatak", instance="a", cause="AccessDenied"}'
        values: 0 1x30 2+1x30
    alert_rule_test:
      - { alertname: NunatakVendingFails, eval_time: 25m }
      - alertname: NunatakVendingFails
        eval_time: 60m
        exp_alerts:
          - exp_labels: { job: nunatak, cause: AccessDenied, severity: warning }
            exp_annotations: { summary: "A cloud keeps refusing credentials for engines, with AccessDenied." }
