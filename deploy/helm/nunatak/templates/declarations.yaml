{{- if .Values.declarations.content }}
{{- $name := printf "%s-apply" (include "nunatak.name" .) }}
{{- $scheme := empty .Values.tls.secret | ternary "http" "https" }}
{{- $service := printf "%s://%s.%s.svc:%d" $scheme (include "nunatak.name" .) .Release.Namespace (int .Values.service.port) }}
{{- $hasAuthority := and .Values.tls.secret .Values.tls.caKey }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ $name }}
  labels: {{- include "nunatak.labels" . | nindent 4 }}
data:
  declarations.toml: {{ toJson .Values.declarations.content }}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ $name }}
  labels: {{- include "nunatak.labels" . | nindent 4 }}
  annotations:
    helm.sh/hook: post-install,post-upgrade
    # The Job stays until the next run, because its log says what has changed.
    helm.sh/hook-delete-policy: before-hook-creation
spec:
  backoffLimit: 2
  template:
    metadata:
      labels: {{- include "nunatak.labels" . | nindent 8 }}
        app.kubernetes.io/component: apply
    spec:
      {{- include "nunatak.pod" . | nindent 6 }}
      restartPolicy: Never
      automountServiceAccountToken: false
      containers:
        - {{- include "nunatak.container" . | nindent 10 }}
          args:
            - apply
            - --wait=240
            {{- if .Values.declarations.prune }}
            - --prune
            {{- end }}
            - /etc/nunatak/declarations/declarations.toml
          env:
            - { name: NUNATAK_URL, value: {{ .Values.declarations.url | default $service | quote }} }
            - { name: NUNATAK_CREDENTIAL_FILE, value: /etc/nunatak/secrets/root-credential }
            {{- if $hasAuthority }}
            - { name: SSL_CERT_FILE, value: /etc/nunatak/secrets/ca.crt }
            {{- end }}
          {{- with .Values.declarations.secrets }}
          envFrom:
            {{- range . }}
            - secretRef: { name: {{ quote . }} }
            {{- end }}
          {{- end }}
          resources:
            requests: { cpu: 50m, memory: 64Mi }
            limits: { memory: 256Mi }
          volumeMounts:
            - { name: declarations, mountPath: /etc/nunatak/declarations, readOnly: true }
            - { name: secrets, mountPath: /etc/nunatak/secrets, readOnly: true }
      volumes:
        - name: declarations
          configMap: { name: {{ $name }} }
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              - secret:
                  name: {{ quote .Values.secrets.rootCredential.name }}
                  items: [{ key: {{ quote .Values.secrets.rootCredential.key }}, path: root-credential }]
              {{- if $hasAuthority }}
              - secret:
                  name: {{ quote .Values.tls.secret }}
                  items: [{ key: {{ quote .Values.tls.caKey }}, path: ca.crt }]
              {{- end }}
{{- end }}
