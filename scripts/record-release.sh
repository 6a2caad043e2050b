#!/bin/sh
# Builds a released commit, runs it, and saves what it stored for the upgrade tests.
# Usage: scripts/record-release.sh 46f31ca v1
set -eu
commit=${1:?the commit of the release}
version=${2:?the format version, such as v1}
cd "$(dirname "$0")/.."
PATH=$PWD/.tools/conda/bin:$PATH:/usr/sbin:/sbin
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")

source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$commit" | tar -x -C "$source"

scripts/tools.sh test
(cd "$source" && CARGO_TARGET_DIR=$target/$commit cargo build --workspace --locked --bin mooring)
cargo build --workspace --locked --bin record
"$target/debug/record" "$target/$commit/debug/mooring" "$source" "tests/releases/$version"
