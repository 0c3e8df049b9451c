#!/usr/bin/env bash
# Installs latchd outside the checkout, from its packaged crate and from git, and takes a lock with each.
set -euo pipefail
cd "$(dirname "$0")/.."
checkout=$PWD
scratch=$(mktemp -d)
server=
trap '[ -z "$server" ] || kill "$server"; rm -rf "$scratch"' EXIT
# Only so that the dependencies are not built twice more.
export CARGO_TARGET_DIR=$checkout/target/package-check

cargo package --locked --no-verify
tar -xzf "$CARGO_TARGET_DIR"/package/latchd-*.crate -C "$scratch"
cd "$scratch"
cargo install --locked --root from-crate --path latchd-*/
cargo install --locked --root from-git --git "file://$checkout" latchd

for root in from-crate from-git; do
  "$root/bin/latchd" serve --listen 127.0.0.1:17340 --store "file:$root/data" &
  server=$!
  "$root/bin/latchd" run --url 127.0.0.1:17340 "$root" -- printenv LATCHD_KEY LATCHD_FENCE
  curl --fail --silent --output /dev/null http://127.0.0.1:17340/docs/swagger-ui.css
  kill "$server"
  wait "$server"
  server=
done
