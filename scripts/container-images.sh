#!/usr/bin/env bash
# Builds the images for the whole-cluster tests into .tools/images/, with no registry:
# mooring.tar from the Dockerfile, and workload.tar with this machine's nginx and sleep.
# The image's binary is put beside them, for the test of a release.
set -euo pipefail

cd "$(dirname "$0")/.."
images="$PWD/.tools/images"
# buildah keeps the Dockerfile's cache mounts under TMPDIR, so dependencies are built once.
export TMPDIR="$images/tmp" BUILDAH_ISOLATION=chroot
mkdir -p "$TMPDIR"

buildah() {
  command buildah --root "$images/storage" --runroot "$images/run" "$@"
}

export_image() {
  rm -f "$images/$1.tar"
  buildah push --quiet "$1" "docker-archive:$images/$1.tar:$2"
}

# Stands in for the public Rust image. The toolchain and the crates are mounted into it.
make_builder() {
  local container
  container=$(buildah from scratch)
  buildah add --quiet "$container" .tools/machine /
  buildah run "$container" sh -ec '
    echo "deb http://deb.debian.org/debian bookworm main" >/etc/apt/sources.list
    apt-get update -qq
    apt-get install -qq --yes --no-install-recommends ca-certificates gcc libc6-dev' >"$images/builder.log" 2>&1 ||
    { cat "$images/builder.log" >&2 && exit 1; }
  buildah config --env PATH=/rust/bin:/usr/bin:/bin --env CARGO_HOME=/cargo \
    --env CARGO_NET_OFFLINE=true "$container"
  buildah commit --quiet --rm "$container" builder >/dev/null
}

make_workload() {
  local container root files
  container=$(buildah from scratch)
  root=$(buildah mount "$container")
  files=(/usr/sbin/nginx /usr/lib/nginx/modules/ngx_stream_module.so /bin/sleep)
  mapfile -t -O "${#files[@]}" files < <(ldd "${files[@]}" | grep -oP '\s\K/\S+' | sort -u)
  cp --parents --dereference "${files[@]}" "$root"
  buildah config --entrypoint '["/bin/sleep", "infinity"]' "$container"
  buildah commit --quiet --rm "$container" workload >/dev/null
}

buildah inspect --type image builder &>/dev/null || make_builder
buildah inspect --type image workload &>/dev/null || make_workload
export_image workload localhost/workload:test

cargo fetch --quiet --locked
buildah build --pull-never --build-arg BUILDER_IMAGE=localhost/builder --tag mooring \
  --volume "$(rustc --print sysroot):/rust:ro" \
  --volume "${CARGO_HOME:-$HOME/.cargo}/registry:/cargo/registry" .
export_image mooring "docker.io/library/mooring:$(sed -n 's/^appVersion: //p' charts/mooring/Chart.yaml)"
container=$(buildah from --pull-never mooring)
cp "$(buildah mount "$container")/mooring" "$images/mooring"
buildah rm "$container" >/dev/null
buildah rmi --prune >/dev/null
