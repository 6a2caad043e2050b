#!/usr/bin/env bash
# Makes the rest of a release from the binaries in FOLDER. The chart and the manifests point at IMAGE.
# Usage: scripts/release/package.sh FOLDER registry.example.com/mooring
set -euo pipefail

folder=$(realpath "${1:?the folder that holds the binaries}")
image=${2:?the repository of the image}
cd "$(dirname "$0")/../.."
version=$(scripts/release/version.sh)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

buildah() {
  command buildah --storage-driver vfs --root "$scratch/storage" --runroot "$scratch/run" "$@"
}

# A folder stands in for the Dockerfile's first stage, so no architecture needs an emulator.
install -D --mode=644 {,"$scratch/built"}/etc/ssl/certs/ca-certificates.crt
for binary in "$folder"/mooring-linux-*; do
  install --mode=755 "$binary" "$scratch/built/mooring"
  buildah build --quiet --pull-never --isolation chroot --build-context "build=$scratch/built" \
    --platform "linux/${binary##*-}" --manifest release \
    --label "org.opencontainers.image.version=$version" \
    --label org.opencontainers.image.licenses=Apache-2.0 \
    ${SOURCE_URL:+--label "org.opencontainers.image.source=$SOURCE_URL"} . >/dev/null
done
buildah manifest push --quiet --all release "oci-archive:$folder/mooring-image.tar:$image:$version"

cp -r charts/mooring "$scratch/chart"
sed -i "s|^\( *mooring.dev/image:\).*|\1 '$image'|" "$scratch/chart/Chart.yaml"
helm package "$scratch/chart" --destination "$folder" >/dev/null

for values in charts/manifests/*.yaml; do
  {
    grep '^#' "$values"
    helm template mooring "$folder/mooring-$version.tgz" --namespace kube-system --values "$values" \
      --api-versions admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy |
      grep -v -e '^# Source: ' -e 'app.kubernetes.io/managed-by: Helm$'
  } >"$folder/mooring-${values##*/}"
done

SYFT_CHECK_FOR_APP_UPDATE=false syft scan --quiet file:Cargo.lock --source-name mooring --source-version "$version" \
  --select-catalogers=-file --output "spdx-json=$folder/mooring.spdx.json"

cd "$folder"
sha256sum mooring* >SHA256SUMS
