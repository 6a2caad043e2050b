#!/usr/bin/env bash
# Pushes the image and the chart in FOLDER: the image to where the chart points, and the chart beside it.
# Usage: scripts/release/publish.sh FOLDER
set -euo pipefail

version=$("$(dirname "$0")/version.sh")
cd "${1:?the folder that holds the release}"
sha256sum --check --quiet SHA256SUMS
image=$(helm show chart "mooring-$version.tgz" | sed -n 's|^ *mooring.dev/image: ||p')

# The image first, so that no chart points at nothing.
skopeo copy --quiet --all oci-archive:mooring-image.tar "docker://$image:$version"
helm push "mooring-$version.tgz" "oci://$image/charts"
