{{/* The name leaves room for the longest suffix, and for the ending that a Job gives its pods. */}}
{{- define "nunatak.name" -}}
{{- $usual := contains "nunatak" .Release.Name | ternary .Release.Name (printf "%s-nunatak" .Release.Name) -}}
{{- .Values.fullnameOverride | default $usual | trunc 50 | trimSuffix "-" -}}
{{- end }}

{{- define "nunatak.selector" -}}
app.kubernetes.io/name: nunatak
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "nunatak.labels" -}}
{{ include "nunatak.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "nunatak.serviceAccount" -}}
{{- .Values.serviceAccount.name | default (.Values.serviceAccount.create | ternary (include "nunatak.name" .) "default") -}}
{{- end }}

{{/* What every pod's specification has. */}}
{{- define "nunatak.pod" -}}
# The variables that Kubernetes makes for a Service would start with NUNATAK_ too.
enableServiceLinks: false
securityContext: {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- with .Values.nodeSelector }}
nodeSelector: {{- toYaml . | nindent 2 }}
{{- end }}
{{- with .Values.tolerations }}
tolerations: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "nunatak.container" -}}
name: nunatak
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
securityContext: {{- toYaml .Values.securityContext | nindent 2 }}
{{- end }}

{{/* The server's TOML file. It takes each value as text, and lists and tables as JSON in that text. */}}
{{- define "nunatak.settings" -}}
{{- $settings := .Values.settings | default dict | deepCopy -}}
{{- with .Values.ingress -}}
  {{- if and .enabled (not $settings.public_url) -}}
    {{- $_ := set $settings "public_url" (printf "%s://%s" (empty .tlsSecret | ternary "http" "https") .host) -}}
  {{- end -}}
{{- end -}}
{{- if .Values.serviceAccountLogins.enabled -}}
  {{- $providers := $settings.oidc_providers | default list -}}
  {{- $_ := set $settings "oidc_providers" (append $providers (include "nunatak.clusterProvider" . | fromYaml)) -}}
{{- end -}}
{{- if and $settings.oidc_providers .Values.secrets.oidcProviders.name -}}
  {{- fail "secrets.oidcProviders must hold all providers, so leave out settings.oidc_providers and serviceAccountLogins" -}}
{{- end -}}
{{- range $key, $value := $settings }}
{{- if not (kindIs "invalid" $value) }}
{{ $key }} = {{ kindIs "string" $value | ternary $value (toJson $value) | toJson }}
{{- end }}
{{- end }}
{{- end }}

{{- define "nunatak.clusterProvider" -}}
{{- $logins := .Values.serviceAccountLogins -}}
issuer: {{ quote $logins.issuer }}
audience: {{ quote $logins.audience }}
jwks_uri: https://kubernetes.default.svc/openid/v1/jwks
ca_file: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
token_file: /var/run/secrets/kubernetes.io/serviceaccount/token
roles_claim: sub
{{- with $logins.roles }}
role_mapping:
  {{- range $account, $roles := . }}
  {{ printf "system:serviceaccount:%s" $account | quote }}: {{ toJson $roles }}
  {{- end }}
{{- end }}
{{- end }}
