apiVersion: v1
kind: Service
metadata:
  name: {{ include "nunatak.name" . }}
  labels: {{- include "nunatak.labels" . | nindent 4 }}
  annotations: {{- toYaml .Values.service.annotations | nindent 4 }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "nunatak.selector" . | nindent 4 }}
    app.kubernetes.io/component: server
  ports:
    - name: {{ empty .Values.tls.secret | ternary "http" "https" }}
      port: {{ .Values.service.port }}
      targetPort: http
