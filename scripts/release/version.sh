#!/usr/bin/env bash
# Prints the version. It fails unless the chart has it too, and TAG, if that is set, is v and the version.
set -euo pipefail

cd "$(dirname "$0")/../.."
version=$(sed -n 's/^version = "\(.*\)"$/\1/p' Cargo.toml)
if [[ $(grep -cxF -e "version: $version" -e "appVersion: $version" charts/mooring/Chart.yaml) != 2 ]]; then
  echo "Set version and appVersion in charts/mooring/Chart.yaml to $version, as in Cargo.toml." >&2
  exit 1
fi
if [[ ${TAG:-v$version} != "v$version" ]]; then
  echo "The tag is $TAG, but Cargo.toml has the version $version." >&2
  exit 1
fi
echo "$version"
