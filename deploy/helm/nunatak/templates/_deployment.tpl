{{/* Servers and workers are the same program. They differ only in the arguments of this template. */}}
{{- define "nunatak.deployment" -}}
{{- $values := .root.Values -}}
{{- $scheme := empty $values.tls.secret | ternary "HTTP" "HTTPS" -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .name }}
  labels: {{- include "nunatak.labels" .root | nindent 4 }}
    app.kubernetes.io/component: {{ .component }}
spec:
  replicas: {{ .replicas }}
  strategy:
    rollingUpdate: { maxUnavailable: 0, maxSurge: 1 }
  selector:
    matchLabels: {{- include "nunatak.selector" .root | nindent 6 }}
      app.kubernetes.io/component: {{ .component }}
  template:
    metadata:
      labels: {{- include "nunatak.labels" .root | nindent 8 }}
        app.kubernetes.io/component: {{ .component }}
        {{- with $values.podLabels }}{{ toYaml . | nindent 8 }}{{ end }}
      annotations:
        # Settings are read at start, so a change has to replace the pods.
        checksum/settings: {{ include "nunatak.settings" .root | sha256sum | quote }}
        {{- with $values.podAnnotations }}{{ toYaml . | nindent 8 }}{{ end }}
    spec:
      {{- include "nunatak.pod" .root | nindent 6 }}
      serviceAccountName: {{ include "nunatak.serviceAccount" .root }}
      automountServiceAccountToken: {{ or $values.serviceAccountLogins.enabled (not (empty $values.secrets.oidcProviders.name)) }}
      # This covers the pause before a stop, and the 25 seconds that running commits are given.
      terminationGracePeriodSeconds: 40
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "nunatak.selector" .root | nindent 14 }}
              app.kubernetes.io/component: {{ .component }}
      {{- with $values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
      containers:
        - {{- include "nunatak.container" .root | nindent 10 }}
          args: [serve, --config=/etc/nunatak/settings/nunatak.toml]
          env:
            - { name: NUNATAK_LISTEN, value: "0.0.0.0:8181" }
            - { name: NUNATAK_METRICS_LISTEN, value: "0.0.0.0:9181" }
            {{- with .jobs }}
            - { name: NUNATAK_JOBS, value: {{ quote . }} }
            {{- end }}
            {{- range $setting, $secret := omit $values.secrets "databaseCa" }}
            {{- if $secret.name }}
            - name: NUNATAK_{{ snakecase $setting | upper }}_FILE
              value: /etc/nunatak/secrets/{{ kebabcase $setting }}
            {{- end }}
            {{- end }}
            {{- if $values.tls.secret }}
            - { name: NUNATAK_TLS_CERT, value: /etc/nunatak/tls/tls.crt }
            - { name: NUNATAK_TLS_KEY, value: /etc/nunatak/tls/tls.key }
            {{- end }}
            {{- with $values.extraEnv }}{{ toYaml . | nindent 12 }}{{ end }}
          ports:
            - { name: http, containerPort: 8181 }
            - { name: metrics, containerPort: 9181 }
          # A pod stays alive while its database is down or is being migrated, and is only not ready.
          livenessProbe:
            httpGet: { path: /health/live, port: http, scheme: {{ $scheme }} }
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: { path: /health/ready, port: http, scheme: {{ $scheme }} }
            periodSeconds: 5
            timeoutSeconds: 5
          lifecycle:
            # Proxies go on sending requests for a moment after they have been told of the stop.
            preStop:
              sleep: { seconds: 5 }
          resources: {{- toYaml .resources | nindent 12 }}
          volumeMounts:
            - { name: settings, mountPath: /etc/nunatak/settings, readOnly: true }
            - { name: secrets, mountPath: /etc/nunatak/secrets, readOnly: true }
            - { name: data, mountPath: /data, readOnly: true }
            # A sorted compaction spills here.
            - { name: scratch, mountPath: /tmp }
            {{- if $values.tls.secret }}
            - { name: tls, mountPath: /etc/nunatak/tls, readOnly: true }
            {{- end }}
            {{- with $values.extraVolumeMounts }}{{ toYaml . | nindent 12 }}{{ end }}
      volumes:
        - name: settings
          configMap: { name: {{ include "nunatak.name" .root }} }
        - name: secrets
          projected:
            defaultMode: 0440
            sources:
              {{- range $setting, $secret := $values.secrets }}
              {{- if $secret.name }}
              - secret:
                  name: {{ quote $secret.name }}
                  items: [{ key: {{ quote $secret.key }}, path: {{ kebabcase $setting }} }]
              {{- end }}
              {{- end }}
        # Nothing is stored here. It is read-only, so that no table can be put where a restart would lose it.
        - name: data
          emptyDir: {}
        - name: scratch
          emptyDir: {}
        {{- with $values.tls.secret }}
        - name: tls
          secret: { secretName: {{ quote . }}, defaultMode: 0440 }
        {{- end }}
        {{- with $values.extraVolumes }}{{ toYaml . | nindent 8 }}{{ end }}
{{- end }}
