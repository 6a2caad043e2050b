#!/bin/sh
# Builds a released commit, once, into .tools/releases/COMMIT: its binary and its CRD.
# Usage: scripts/released-binary.sh b4578aa
set -eu
commit=${1:?the commit of the release}
cd "$(dirname "$0")/.."
folder=$PWD/.tools/releases/$commit
[ ! -x "$folder/mooring" ] || exit 0

if ! git cat-file -e "$commit^{commit}" 2>/dev/null; then
  echo "The upgrade tests build commit $commit, which this checkout lacks." >&2
  echo "Use a clone with its whole history, or run: git fetch --unshallow" >&2
  exit 1
fi

echo "Building .tools/releases/$commit/"
shared=$(realpath -m "${CARGO_TARGET_DIR:-target}")
source=$(mktemp -d)
trap 'rm -rf "$source"' EXIT
git archive "$commit" | tar -x -C "$source"

# The build directory is shared, so that dependencies are not compiled again, and the target directory
# is not, so that the current binary stays. With a profile setting of its own, Cargo stores the
# release's crate apart from the current one, even if both have the same version.
(cd "$source" && CARGO_BUILD_BUILD_DIR=$shared CARGO_TARGET_DIR=$source/target \
  cargo build --workspace --locked --bin mooring --config 'profile.dev.package.mooring.strip=true')

mkdir -p "$folder"
cp -R "$source/crds" "$folder"
cp "$source/target/debug/mooring" "$folder/mooring.new"
mv "$folder/mooring.new" "$folder/mooring"
