#!/usr/bin/env bash
# Writes a wheel, an npm tarball and an archive of the binary to target/packages, for this machine's platform.
set -euo pipefail
cd "$(dirname "$0")/.."
release=${CARGO_TARGET_DIR:-target}/release
packages=$PWD/target/packages
scratch=$(mktemp -d)
# maturin puts what is in this folder on the PATH of whoever installs the wheel.
wheel_data=$PWD/clients/python/latchd._native.data
trap 'rm -rf "$scratch" "$wheel_data"' EXIT
rm -rf "$packages"
mkdir -p "$packages" "$wheel_data/scripts"

cargo build --release --locked
version=$("$release/latchd" --version | cut -d ' ' -f 2)
archive=latchd-$version-$(rustc --print host-tuple)
mkdir "$scratch/$archive"
cp "$release/latchd" README.md CHANGELOG.md "$scratch/$archive"
tar -czf "$packages/$archive.tar.gz" -C "$scratch" "$archive"

cp "$release/latchd" "$wheel_data/scripts"
target/venv/bin/maturin build --release --locked --manifest-path clients/python/Cargo.toml --out "$packages"

cargo build --release --locked --package latchd-node
npx tsc --project clients/node --outDir "$scratch/npm/dist"
cp clients/node/package.json clients/node/README.md "$scratch/npm"
cp "$release/liblatchd_node.$([ "$(uname)" = Darwin ] && echo dylib || echo so)" "$scratch/npm/dist/latchd.node"
cd "$scratch/npm"
npm pkg set "version=$version" "os[0]=$(node -p process.platform)" "cpu[0]=$(node -p process.arch)"
npm pack --loglevel error --pack-destination "$packages"
