{{- if .Values.workers.enabled }}
{{ include "nunatak.deployment" (dict
  "root" .
  "name" (printf "%s-workers" (include "nunatak.name" .))
  "component" "worker"
  "replicas" .Values.workers.replicas
  "resources" .Values.workers.resources
  "jobs" .Values.workers.jobs) }}
{{- end }}
