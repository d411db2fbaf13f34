# shellcheck shell=bash
# Finds, installs and starts what tests/run and bench/run need. Sets $cache and $scratch.

# PostgreSQL refuses to run as root, so root's cache must be where another user can reach it.
if [ "$(id -u)" = 0 ]; then default_cache=/var/tmp; else default_cache=${XDG_CACHE_HOME:-$HOME/.cache}; fi
cache=${NUNATAK_TEST_CACHE:-$default_cache/nunatak-test-cache}
scratch=$(mktemp -d)
mkdir -p "$cache"
export AWS_EC2_METADATA_DISABLED=true PIP_DISABLE_PIP_VERSION_CHECK=1
# Tests start many Python programs, each of which would otherwise compile its libraries anew.
export PYTHONPYCACHEPREFIX=$cache/bytecode
unset PYTHONDONTWRITEBYTECODE
# Debian puts servers where only root's PATH leads.
PATH=$PATH:/usr/sbin
trap 'stop_downloads; stop_postgres; rm -rf "$scratch"' EXIT

step() { printf '\n== %s\n' "$*" >&2; }
has() { command -v "$1" >/dev/null; }

# Runs a command unless it has already succeeded for the present content of a file.
once_per_change() {
  local file=$1 stamp
  stamp=$cache/$(basename "$file").installed
  shift
  cmp -s "$file" "$stamp" && return
  rm -f "$stamp"
  "$@"
  cp "$file" "$stamp"
}

# Installs a conda-forge package into a folder of the cache, unless its program is there already.
# The folder of NAME=VERSION is NAME-VERSION.
from_conda_forge() {
  local package=$1 program=$2 folder=$cache/${1/=/-}
  [ -x "$folder/bin/$program" ] && return
  has micromamba && micromamba create --yes --quiet --root-prefix "$cache/mamba" --prefix "$folder" \
    --override-channels --channel conda-forge "$package"
}

find_postgres() {
  local initdb
  for initdb in /usr/lib/postgresql/*/bin/initdb "$(command -v initdb || true)"; do
    [ -x "$initdb" ] && postgres_bin=$(dirname "$(readlink -f "$initdb")") && return
  done
  from_conda_forge postgresql initdb && postgres_bin=$cache/postgresql/bin
}

as_postgres_owner() {
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u nobody -- "$@"); else "$@"; fi
}

start_postgres() {
  local data=$scratch/postgres port
  mkdir "$data"
  if [ "$(id -u)" = 0 ]; then chmod 711 "$scratch" && chown nobody "$data"; fi
  # A linguistic collation, as in most real databases, shows up any query that forgets to sort by bytes.
  local initdb=("$postgres_bin/initdb" --pgdata "$data" --username nunatak --auth trust --encoding UTF8 --locale C --no-sync)
  as_postgres_owner "${initdb[@]}" --locale-provider icu --icu-locale en >/dev/null 2>&1 ||
    as_postgres_owner "${initdb[@]}" >/dev/null
  for _ in 1 2 3 4 5; do
    port=$((20000 + RANDOM % 10000))
    if as_postgres_owner "$postgres_bin/pg_ctl" start --silent --wait --pgdata "$data" --log "$data/log" --options \
      "-c listen_addresses=127.0.0.1 -c port=$port -c unix_socket_directories= -c max_connections=400"; then
      export NUNATAK_TEST_POSTGRES_URL=postgres://nunatak@127.0.0.1:$port NUNATAK_TEST_POSTGRES_BIN=$postgres_bin
      return
    fi
  done
  cat "$data/log" >&2
  return 1
}

stop_postgres() {
  [ -f "$scratch/postgres/postmaster.pid" ] || return 0
  as_postgres_owner "$postgres_bin/pg_ctl" stop --silent --mode immediate --pgdata "$scratch/postgres"
}

has_python() { has python3 && python3 -c 'import ensurepip, sys, venv; sys.exit(sys.version_info < (3, 10))'; }

create_venv() {
  step "Installing the Python clients"
  python3 -m venv --clear "$cache/venv"
  "$cache/venv/bin/pip" install --quiet uv
  "$cache/venv/bin/uv" pip install --quiet --python "$cache/venv/bin/python" --requirement tests/requirements.txt
}

install_python_packages() {
  once_per_change tests/requirements.txt create_venv
  PATH=$cache/venv/bin:$PATH
}

create_venv_for_dbt_and_clickhouse() {
  local folder=$cache/dbt-and-clickhouse
  step "Installing dbt and ClickHouse"
  python3 -m venv --clear --without-pip "$folder"
  uv pip install --quiet --python "$folder/bin/python" --only-binary :all: --requirement tests/clients/dbt-and-clickhouse.txt
}

# This needs the uv that install_python_packages puts on the PATH.
install_dbt_and_clickhouse() {
  once_per_change tests/clients/dbt-and-clickhouse.txt create_venv_for_dbt_and_clickhouse
  export NUNATAK_TEST_DBT_AND_CLICKHOUSE=$cache/dbt-and-clickhouse/bin
}

# Go's downloads, its build cache and its telemetry switch stay in the cache. GOENV keeps the user's choice of proxy.
go_in_cache() {
  GOENV=$(go env GOENV) XDG_CONFIG_HOME=$cache/go/config GOCACHE=$cache/go/build GOPATH=$cache/go/path \
    GOFLAGS='-modcacherw -buildvcs=false' GOTOOLCHAIN=local CGO_ENABLED=0 go -C tests/clients/go "$@"
}

# The last command fails with a Go that is older than go.mod asks for.
find_go() { has go && go_in_cache telemetry off && go_in_cache list -m >/dev/null; }

build_go_client() {
  step "Building the iceberg-go client"
  export NUNATAK_TEST_GO_CLIENT=$cache/go/client
  go_in_cache build -o "$NUNATAK_TEST_GO_CLIENT" .
}

# The client has a workspace and a target folder of its own, so that the product's build knows nothing of it.
cargo_on_rust_client() {
  CARGO_TARGET_DIR=$cache/rust-client cargo "$1" --locked --manifest-path tests/clients/rust/Cargo.toml "${@:2}"
}

build_rust_client() {
  step "Building the iceberg-rust client"
  cargo_on_rust_client build
  export NUNATAK_TEST_RUST_CLIENT=$cache/rust-client/debug/iceberg-rust-client
}

has_java() { has mvn && has javac && javac --release 17 --version >/dev/null 2>&1; }

copy_jars() {
  local pom=$1 folder=$2
  step "Fetching the Java libraries of $pom"
  rm -rf "$folder"
  mvn --quiet --batch-mode --file "$pom" -DoutputDirectory="$folder" \
    org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

install_java_servers() {
  local pom
  for pom in "$@"; do
    once_per_change "$pom" copy_jars "$pom" "$cache/servers/$(basename "$pom" .xml)"
  done
  export NUNATAK_TEST_SERVER_JARS=$cache/servers
}

build_java_suites() {
  install_java_servers tests/java/servers/*.xml bench/rest-backends.xml
  once_per_change tests/java/pom.xml copy_jars tests/java/pom.xml "$cache/jars"
  javac --release 17 -encoding UTF-8 -proc:none -classpath "$cache/jars/*" -d "$scratch/classes" tests/java/src/nunatak/*.java
  export NUNATAK_TEST_CLASSPATH="$scratch/classes:$cache/jars/*"
}

has_node() { has npm && node -e 'process.exit(parseInt(process.versions.node) < 20 ? 1 : 0)'; }

install_with_npm() {
  step "Installing the Node servers"
  mkdir -p "$cache/node"
  cp tests/package.json "$cache/node"
  (cd "$cache/node" && npm install --silent --ignore-scripts --no-audit --no-fund --no-update-notifier)
}

install_node_packages() {
  once_per_change tests/package.json install_with_npm
  export NODE_PATH=$cache/node/node_modules
}

install_s3_servers() {
  from_conda_forge minio-server minio && from_conda_forge seaweedfs weed || return
  export NUNATAK_TEST_MINIO=$cache/minio-server/bin/minio NUNATAK_TEST_WEED=$cache/seaweedfs/bin/weed
}

install_wrk() {
  has wrk || { from_conda_forge wrk wrk && PATH=$PATH:$cache/wrk/bin; }
}

has_roots_rights() {
  mkdir "$scratch/mount" && mount -t tmpfs tmpfs "$scratch/mount" 2>/dev/null && umount "$scratch/mount" &&
    unshare --net true 2>/dev/null
}

target_folder() {
  cargo metadata --no-deps --format-version 1 | python3 -c 'import json, sys; print(json.load(sys.stdin)["target_directory"])'
}

install_container_tools() {
  local program
  for program in podman runc iptables ip busybox strip; do has "$program" || return; done
  from_conda_forge docker-compose docker-compose && from_conda_forge postgresql=17 initdb || return
  export NUNATAK_TEST_COMPOSE=$cache/docker-compose/bin/docker-compose NUNATAK_TEST_POSTGRES_17=$cache/postgresql-17
}

install_kubernetes() {
  from_conda_forge kubernetes-server kube-apiserver && from_conda_forge kubernetes-client kubectl &&
    from_conda_forge kubernetes-helm helm && from_conda_forge etcd etcd || return
  export NUNATAK_TEST_KUBERNETES=$cache/kubernetes-server/bin:$cache/kubernetes-client/bin:$cache/kubernetes-helm/bin:$cache/etcd/bin
}

install_actionlint() {
  from_conda_forge actionlint actionlint && from_conda_forge shellcheck shellcheck || return
  export NUNATAK_TEST_ACTIONLINT=$cache/actionlint/bin/actionlint NUNATAK_TEST_SHELLCHECK=$cache/shellcheck/bin/shellcheck
}

find_pgbouncer() {
  NUNATAK_TEST_PGBOUNCER=$(command -v pgbouncer) && export NUNATAK_TEST_PGBOUNCER
}

has_mariadb() { has mariadbd && has mariadb-install-db && has my_print_defaults; }

has_kerberos() { has krb5kdc && has kdb5_util && has kadmin.local && has kinit; }

# conda-forge's package lacks promtool, so it is no substitute for Debian's.
find_prometheus() {
  has promtool && has prometheus
}

# Trino and Nessie need a newer JDK than Spark and Hive can run on.
install_trino_jdk() {
  from_conda_forge openjdk=24 java || return
  export NUNATAK_TEST_TRINO_JAVA=$cache/openjdk-24/bin/java
}

# Keeps the server and its Iceberg plugin. Their jars are hard links into other plugins, so tar cannot pick them alone.
trino_plugins=(iceberg opa)

unpack_trino() {
  local home=$cache/trino plugin
  step "Unpacking Trino"
  rm -rf "$home"
  mkdir -p "$home/all" "$home/plugin"
  tar -xzf "$cache"/servers/trino/*.tar.gz -C "$home/all" --strip-components=1
  mv "$home/all/lib" "$home"
  for plugin in "${trino_plugins[@]}"; do mv "$home/all/plugin/$plugin" "$home/plugin"; done
  rm -rf "$home/all"
}

install_trino() {
  local archive=("$cache"/servers/trino/*.tar.gz)
  echo "$(basename "${archive[0]}") ${trino_plugins[*]}" >"$scratch/trino-archive"
  once_per_change "$scratch/trino-archive" unpack_trino
  export NUNATAK_TEST_TRINO=$cache/trino
}

# Fetches what a run without --all needs, and stops at the first thing that it cannot get.
fill_cache() {
  install_python_packages
  install_dbt_and_clickhouse
  install_java_servers tests/java/servers/*.xml bench/rest-backends.xml
  install_trino_jdk
  install_trino
  install_node_packages
  install_s3_servers
  install_kubernetes
  install_actionlint
  install_container_tools
}

# Downloads mostly wait, so they go on beside the builds. They get a process group of their own, to be stopped as one.
start_downloads() {
  set -m
  bash -euo pipefail -c 'source tests/prerequisites.sh; fill_cache' </dev/null >/dev/null 2>&1 &
  downloads=$!
  set +m
}

# What has failed there is tried again when it is needed, and its error is shown then.
await_downloads() {
  wait "$downloads" || true
  downloads=
}

stop_downloads() { [ -z "${downloads:-}" ] || kill -- "-$downloads" 2>/dev/null || true; }
