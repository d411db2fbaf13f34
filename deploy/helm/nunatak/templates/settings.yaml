apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "nunatak.name" . }}
  labels: {{- include "nunatak.labels" . | nindent 4 }}
data:
  nunatak.toml: {{ include "nunatak.settings" . | trim | toYaml | indent 2 | trim }}
