#!/usr/bin/env bash
# Installs latchd outside the checkout, from target/packages, from its packaged crate and from git,
# and takes a lock with each.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT
# Only so that the dependencies are not built twice more.
export CARGO_TARGET_DIR=$checkout/target/package-check

export LATCHD_URL=127.0.0.1:17340

serve() {
  "$1" serve --listen "$LATCHD_URL" --store "file:$(mktemp -d "$scratch/data.XXXXXX")" &
  server=$!
  "$1" run "$1" -- printenv LATCHD_KEY LATCHD_FENCE
  curl --fail --silent --output /dev/null "http://$LATCHD_URL/docs/swagger-ui.css"
}

stop() {
  kill "$server"
  wait "$server"
  server=
}

from_packages() {
  local packages=$checkout/target/packages without_rust
  without_rust=$(echo "$PATH" | tr : '\n' | while read -r folder; do [ -e "$folder/cargo" ] || echo "$folder"; done | paste -sd : -)
  local PATH=$without_rust
  tar -xzf "$packages"/*.tar.gz
  serve "$PWD"/latchd-*/latchd
  stop

  python3 -m venv venv
  venv/bin/pip install --quiet --disable-pip-version-check --no-index "$packages"/*.whl
  npm install --offline --no-audit --no-fund --prefix . "$packages"/*.tgz
  serve venv/bin/latchd
  venv/bin/python -c 'import latchd; print("wheel", latchd.Client().lock("k").acquire().fence)'
  local work='new Client().using("k", (held) => console.log("npm", held.fence))'
  node --input-type commonjs --eval "const { Client } = require('latchd'); $work"
  node --input-type module --eval "import { Client } from 'latchd'; $work"
  stop
}

from_source() {
  cargo package --locked --no-verify --manifest-path "$checkout/Cargo.toml"
  tar -xzf "$CARGO_TARGET_DIR"/package/latchd-*.crate
  cargo install --locked --root from-crate --path latchd-*/
  cargo install --locked --root from-git --git "file://$checkout" latchd
  for root in from-crate from-git; do
    serve "$root/bin/latchd"
    stop
  done
}

# An argument, `packages` or `source`, picks one half.
for origin in ${1:-packages source}; do
  mkdir "$scratch/$origin"
  cd "$scratch/$origin"
  "from_$origin"
done
