#!/usr/bin/env bash
# Builds a static binary for each architecture, as FOLDER/mooring-linux-ARCH.
# Usage: scripts/release/binaries.sh FOLDER amd64 arm64
set -euo pipefail

folder=$(realpath "${1:?the folder to write to}")
cd "$(dirname "$0")/../.."

declare -A machines=([amd64]=x86_64 [arm64]=aarch64)
# Every build names every linker. Otherwise each would compile the procedural macros anew.
for machine in "${machines[@]^^}"; do
  export "CARGO_TARGET_${machine}_UNKNOWN_LINUX_GNU_LINKER=${machine,,}-linux-gnu-gcc"
done

for arch in "${@:2}"; do
  machine=${machines[$arch]:?"is no architecture: use amd64 or arm64"}
  target=$machine-unknown-linux-gnu
  scripts/tools.sh "$arch"
  [[ -d $(rustc --print target-libdir --target "$target") ]] || rustup target add "$target"
  RUSTFLAGS="-C target-feature=+crt-static" cargo build --release --locked --target "$target"
  cp "${CARGO_TARGET_DIR:-target}/$target/release/mooring" "$folder/mooring-linux-$arch"
done
