#!/usr/bin/env bash
# Builds, once, two layers over the disk of scripts/machine-image.sh, for the `hosts` provider.
# With `offered`, APT finds the provider's packages. With `installed` too, a test need not wait for them.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
layers=$tools/hosts
version=$(cat "$0" "$tools/machine.version" | sha256sum)
[[ -f $layers.version && $(<"$layers.version") == "$version" ]] && exit

# Runs standard input on a disk of the layers $1, and keeps the changes as the layer $2.
make_layer() {
  local scratch
  scratch=$(mktemp -d)
  # In memory, since an overlay cannot keep its changes on another overlay.
  # shellcheck disable=SC2016 # The inner shell expands them.
  unshare --mount sh -euc '
    mount -t tmpfs tmpfs "$1"
    mkdir "$1/changes" "$1/work" "$1/root"
    mount -t overlay overlay -o "lowerdir=$2,upperdir=$1/changes,workdir=$1/work" "$1/root"
    for file in hosts resolv.conf; do mount --bind "/etc/$file" "$1/root/etc/$file"; done
    DEBIAN_FRONTEND=noninteractive chroot "$1/root" sh -eu
    tar -C "$1/changes" --exclude=./var/lib/apt --exclude=./var/cache -cf - . | tar -C "$3" -xpf -
  ' layer "$scratch" "$1" "$2" >>"$layers.log" 2>&1 || { tail "$layers.log" >&2 && exit 1; }
  rmdir "$scratch"
}

echo "Building .tools/hosts/"
rm -rf "$layers" "$layers.version" "$layers.log"
mkdir -p "$layers/offered" "$layers/installed"
make_layer "$tools/machine" "$layers/offered" <<'END'
  debian="-o Dir::Etc::SourceList=/tmp/debian.list"
  echo 'deb http://deb.debian.org/debian bookworm main' >/tmp/debian.list
  apt-get $debian update -qq
  apt-get $debian install -qq --yes --download-only --no-install-recommends haproxy keepalived nftables conntrack sudo
  mkdir /srv/hosts
  mv /var/cache/apt/archives/*.deb /srv/hosts
  echo 'deb [trusted=yes] file:/srv/hosts ./' >/etc/apt/sources.list
END
(cd "$layers/offered/srv/hosts" && dpkg-scanpackages . >Packages)
make_layer "$layers/offered:$tools/machine" "$layers/installed" <<'END'
  apt-get update -qq
  apt-get install -qq --yes --no-install-recommends haproxy keepalived nftables conntrack sudo </dev/null
  for unit in haproxy keepalived; do ln -s /dev/null "/etc/systemd/system/$unit.service"; done
END

echo "$version" >"$layers.version"
