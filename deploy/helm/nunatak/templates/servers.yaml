{{ include "nunatak.deployment" (dict
  "root" .
  "name" (include "nunatak.name" .)
  "component" "server"
  "replicas" .Values.replicas
  "resources" .Values.resources
  "jobs" (.Values.workers.enabled | ternary .Values.workers.serverJobs "")) }}
