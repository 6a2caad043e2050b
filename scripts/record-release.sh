#!/bin/sh
# Builds a released commit, runs it, and saves what it stored for the upgrade tests. It needs root.
# Usage: scripts/record-release.sh b4578aa v2
set -eu
commit=${1:?the commit of the release}
version=${2:?the format version, such as v2}
cd "$(dirname "$0")/.."
PATH=$PWD/.tools/conda/bin:$PATH:/usr/sbin:/sbin

make images
scripts/released-binary.sh "$commit"
cargo build --workspace --locked --bin record
scripts/isolated.sh "${CARGO_TARGET_DIR:-target}/debug/record" "$PWD/.tools/releases/$commit" "tests/releases/$version"
