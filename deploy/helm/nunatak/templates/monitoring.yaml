{{- define "nunatak.monitoringLabels" -}}
{{ include "nunatak.labels" . }}
{{- with .Values.monitoring.labels }}{{ toYaml . | nindent 0 }}{{ end }}
{{- end }}
{{- $job := printf "nunatak/%s/%s" .Release.Namespace .Release.Name }}
{{- $rules := .Files.Get "monitoring/alerts.yml" }}
{{- if .Values.monitoring.podMonitor }}
{{- /* Otherwise the pods of another installation would hide that this one has none. */}}
{{- $rules = $rules | replace "absent(nunatak_build_info)" (printf "absent(nunatak_build_info{job=%q})" $job) }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: {{ include "nunatak.name" . }}
  labels: {{- include "nunatak.monitoringLabels" . | nindent 4 }}
spec:
  selector:
    matchLabels: {{- include "nunatak.selector" . | nindent 6 }}
  podMetricsEndpoints:
    - port: metrics
      # The rules and the dashboard tell installations apart by `job`, and expect `nunatak` in it.
      relabelings:
        - targetLabel: job
          replacement: {{ $job }}
{{- end }}
{{- if .Values.monitoring.alerts }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "nunatak.name" . }}
  labels: {{- include "nunatak.monitoringLabels" . | nindent 4 }}
spec: {{- $rules | nindent 2 }}
{{- end }}
{{- if .Values.monitoring.dashboard }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nunatak.name" . }}-dashboard
  labels: {{- include "nunatak.monitoringLabels" . | nindent 4 }}
    grafana_dashboard: "1"
data:
  nunatak.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
{{- end }}
