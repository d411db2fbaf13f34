# Nunatak with PostgreSQL and an S3 store, for engines on this host: `docker compose up`.
#
# Every secret below has a DEMO default that anyone can read here. Before you keep real data, set your
# own in the environment or in a file named .env. docs/operations.md lists them.
name: nunatak

services:
  postgres:
    image: postgres:17.6-bookworm
    environment:
      POSTGRES_USER: nunatak
      POSTGRES_DB: nunatak
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-demo-postgres-password}
    volumes: [postgres:/var/lib/postgresql/data]
    restart: unless-stopped

  s3:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [weed]
    command:
      - server
      - -dir=/data
      - -ip=s3
      - -ip.bind=0.0.0.0
      - -master.telemetry=false
      - -master.volumeSizeLimitMB=1024
      - -volume.max=100
      - -volume.preStopSeconds=0
      # Or the filer would serve every object without a key, to anyone who reaches the container.
      - -disableHttp
      - -s3
      - -s3.port.iceberg=0
    environment: &s3-keys
      AWS_ACCESS_KEY_ID: ${S3_ACCESS_KEY:-demo-s3-key}
      AWS_SECRET_ACCESS_KEY: ${S3_SECRET_KEY:-demo-s3-secret}
    ports: ["127.0.0.1:8333:8333"]
    volumes: [s3:/data]
    stop_grace_period: 60s
    restart: unless-stopped

  # Ends once the bucket exists and the S3 port is open.
  bucket:
    image: chrislusf/seaweedfs:4.18
    entrypoint: [sh, -c]
    command:
      - |
        seaweed() { echo "$$1" | weed shell -master=s3:9333; }
        until seaweed s3.bucket.list | grep -qw lake; do seaweed 's3.bucket.create -name lake'; sleep 1; done
        until wget -q -O /dev/null http://s3:8333/status; do sleep 1; done
    depends_on: [s3]

  nunatak:
    build: .
    image: nunatak:local
    pull_policy: build
    command: [serve]
    environment:
      NUNATAK_DATABASE_URL: postgres://nunatak:${POSTGRES_PASSWORD:-demo-postgres-password}@postgres:5432/nunatak
      NUNATAK_SECRET_KEY: ${NUNATAK_SECRET_KEY:-demo-secret-key-for-trying-things-out-only}
      NUNATAK_ROOT_CREDENTIAL: &root ${NUNATAK_ROOT_CREDENTIAL:-root:demo-root-secret}
      NUNATAK_ALLOW_HOSTS: s3
    ports: ["127.0.0.1:8181:8181"]
    # Also the order of stopping: commits finish while both still answer.
    depends_on: [postgres, s3]
    # Longer than the 25 seconds that running commits are given.
    stop_grace_period: 30s
    restart: unless-stopped

  # Makes the catalog `lake` and the login `engine`, and ends.
  setup:
    image: nunatak:local
    pull_policy: never
    command: [apply, --wait=120, /deploy/lake.toml]
    environment:
      <<: *s3-keys
      NUNATAK_URL: http://nunatak:8181
      NUNATAK_CREDENTIAL: *root
      ENGINE_SECRET: ${ENGINE_SECRET:-demo-engine-secret}
    volumes: [./deploy:/deploy:ro]
    healthcheck: { disable: true }
    depends_on:
      nunatak: { condition: service_started }
      bucket: { condition: service_completed_successfully }

volumes:
  postgres:
  s3:
