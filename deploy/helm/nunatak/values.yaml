# docs/kubernetes.md explains these values.

image:
  # Build the image, and push it to a registry that the cluster can reach.
  repository: nunatak
  # The default is the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  # The names of Secrets.
  pullSecrets: []

replicas: 2

# Each is a key of a Secret that already exists. The chart makes no Secret, and passes these as files.
secrets:
  databaseUrl: { name: nunatak, key: database-url }
  secretKey: { name: nunatak, key: secret-key }
  rootCredential: { name: nunatak, key: root-credential }
  # The rest are used only if they have a name. For the first, the database's URL must have
  # sslrootcert=/etc/nunatak/secrets/database-ca.
  databaseCa: { name: "", key: database-ca }
  previousSecretKey: { name: "", key: previous-secret-key }
  oidcProviders: { name: "", key: oidc-providers }
  sparkConnect: { name: "", key: spark-connect }

# Keys of the server's TOML file, such as `audit_reads: true`. They go into a ConfigMap, so put no secret here.
settings:
  log_format: json

# The server sizes its budgets from the memory limit.
resources:
  requests: { cpu: 250m, memory: 1Gi }
  limits: { memory: 1Gi }

# With these, the replicas above only answer requests, and further pods do the background work.
workers:
  enabled: false
  replicas: 1
  # NUNATAK_JOBS for the workers, and for the other replicas.
  jobs: all
  serverJobs: none
  resources:
    requests: { cpu: "1", memory: 2Gi }
    limits: { memory: 2Gi }

service:
  type: ClusterIP
  port: 8181
  annotations: {}

ingress:
  enabled: false
  className: ""
  host: ""
  # A Secret of the type kubernetes.io/tls, for the ingress controller.
  tlsSecret: ""
  annotations: {}

# Has the pods themselves serve HTTPS.
tls:
  # A Secret of the type kubernetes.io/tls. The pods pick up a renewed certificate without a restart.
  secret: ""
  # The key in it with the authority that the declarations' hook trusts. Empty for the system's.
  caKey: ca.crt

disruptionBudget:
  enabled: true
  maxUnavailable: 1

# For workload identity, put the cloud's annotation here, such as eks.amazonaws.com/role-arn.
serviceAccount:
  create: true
  # The default is the name of the chart's other objects.
  name: ""
  annotations: {}

# Lets pods log in with their service-account tokens.
serviceAccountLogins:
  enabled: false
  # `kubectl get --raw /.well-known/openid-configuration` shows the cluster's.
  issuer: https://kubernetes.default.svc.cluster.local
  audience: nunatak
  # Principal roles by `NAMESPACE:SERVICE-ACCOUNT`, such as `etl:spark: [engines]`.
  roles: {}

# A hook runs `nunatak apply` as root after each install and upgrade, if there is content.
declarations:
  # Give it with `--set-file declarations.content=lake.toml`.
  content: ""
  prune: false
  # The names of Secrets whose keys are the variables that the file refers to.
  secrets: []
  # The default is the address of the chart's Service.
  url: ""

# The first two need the Prometheus Operator. The dashboard is a ConfigMap for Grafana's sidecar.
monitoring:
  podMonitor: false
  alerts: false
  dashboard: false
  # Labels by which Prometheus selects these objects.
  labels: {}

# Together these meet the Pod Security Standard `restricted`.
podSecurityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  seccompProfile: { type: RuntimeDefault }
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: { drop: [ALL] }

# The rest is passed to the pods of the servers and the workers as it is.
podLabels: {}
podAnnotations: {}
extraEnv: []
extraVolumes: []
extraVolumeMounts: []
affinity: {}
# The hook gets these two as well.
nodeSelector: {}
tolerations: []

# Replaces the name of the chart's objects.
fullnameOverride: ""
