#!/usr/bin/env bash
# Installs what is missing for the tests and linters (`tests`), for those on Valkey (`valkey`), or for the benchmark (`peers`).
set -euo pipefail
cd "$(dirname "$0")/.."
# Debian leaves nginx, PgBouncer and PostgreSQL's server off the PATH of most users.
PATH=$PATH:/usr/sbin$(printf ':%s' /usr/lib/postgresql/*/bin)

# Each argument is PROGRAM:PACKAGE, with the package's name in Debian.
install_missing() {
  local pair packages=() sudo=()
  for pair in "$@"; do
    if ! command -v "${pair%%:*}" >/dev/null; then
      echo "${pair%%:*} is missing; installing ${pair#*:}"
      packages+=("${pair#*:}")
    fi
  done
  [ ${#packages[@]} -gt 0 ] || return 0
  if ! command -v apt-get >/dev/null; then
    echo "This system has no apt-get. Install these with its own package manager: ${packages[*]}" >&2
    return 1
  fi
  [ "$(id -u)" = 0 ] || sudo=(sudo)
  "${sudo[@]}" apt-get update -qq &&
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "${packages[@]}" >/dev/null
}

# The tests of the upgrade run beside the real 0.1.0. Its binary has another name, so that it can share
# the target folder, and building an example gives the dependencies the features that the tests use.
build_old_release() {
  local source
  source=$(mktemp -d)
  git archive a521699 | tar -x -C "$source"
  printf '[[bin]]\nname = "latchd-old"\npath = "src/main.rs"\n' >>"$source/Cargo.toml"
  cargo build --quiet --locked --manifest-path "$source/Cargo.toml" --target-dir target \
    --config profile.dev.package.latchd.opt-level=0 --bin latchd-old --example hold
  cp target/debug/latchd-old target/latchd-0.1.0
  rm -r "$source"
}

for_tests() {
  install_missing redis-server:redis-server chromium:chromium node:nodejs npm:npm g++:g++ python3:python3 \
    faketime:faketime strace:strace script:bsdutils ps:procps curl:curl jq:jq openssl:openssl \
    luacheck:lua-check shellcheck:shellcheck nginx:nginx initdb:postgresql pgbouncer:pgbouncer
  if ! cmp -s tools/requirements.txt target/venv/requirements.txt; then
    python3 -c 'import ensurepip' 2>/dev/null || install_missing ensurepip:python3-venv
    python3 -m venv target/venv
    target/venv/bin/pip install --quiet --disable-pip-version-check --requirement tools/requirements.txt
    cp tools/requirements.txt target/venv/
  fi
  if ! cmp -s package-lock.json node_modules/package-lock.json; then
    npm ci --no-audit --no-fund --loglevel error
    cp package-lock.json node_modules/
  fi
  [ -x target/latchd-0.1.0 ] || build_old_release
}

# Debian 12 has no Valkey.
for_valkey() {
  if command -v valkey-server >/dev/null || [ -x target/valkey/bin/valkey-server ]; then
    return
  elif command -v micromamba >/dev/null; then
    micromamba create --yes --quiet --prefix "$PWD/target/valkey" --channel conda-forge valkey-server
  else
    install_missing valkey-server:valkey-server
  fi
}

for_model() {
  install_missing spin:spin cc:gcc
}

# A peer that cannot be installed is left out of the benchmark, which says so.
for_peers() {
  install_missing redis-server:redis-server initdb:postgresql
  install_missing webdis:webdis || echo "Could not install Webdis"
  install_missing etcd:etcd-server etcdctl:etcd-client || echo "Could not install etcd"
  if ! command -v consul >/dev/null && [ ! -x target/peers/conda/bin/consul ]; then
    micromamba create --yes --quiet --prefix "$PWD/target/peers/conda" --channel conda-forge consul ||
      echo "Could not install Consul, which comes from conda-forge through micromamba"
  fi
  if ! command -v throttle >/dev/null && [ ! -x target/peers/bin/throttle ]; then
    cargo install --quiet --root target/peers throttle-server || echo "Could not install throttle"
  fi
}

"for_$1"
