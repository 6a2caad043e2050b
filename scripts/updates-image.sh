#!/usr/bin/env bash
# Builds, once, a layer over the disk of scripts/machine-image.sh, for the tests of security updates.
# As on Ubuntu, Python is installed and needrestart restarts services unasked. APT finds
# unattended-upgrades, and /srv/security/NAME is a repository with an update of the package NAME.
set -euo pipefail

tools="$(cd "$(dirname "$0")/.." && pwd)/.tools"
layer=$tools/updates
version=$(cat "$0" "$tools/machine.version" | sha256sum)
[[ -f $layer.version && $(<"$layer.version") == "$version" ]] && exit

echo "Building .tools/updates/"
rm -rf "$layer" "$layer.version"
mkdir "$layer"
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
# In memory, since an overlay cannot keep its changes on another overlay.
# shellcheck disable=SC2016 # The inner shell expands them.
unshare --mount sh -euc '
  mount -t tmpfs tmpfs "$1"
  mkdir "$1/changes" "$1/work" "$1/root"
  mount -t overlay overlay -o "lowerdir=$2,upperdir=$1/changes,workdir=$1/work" "$1/root"
  for file in hosts resolv.conf; do mount --bind "/etc/$file" "$1/root/etc/$file"; done
  DEBIAN_FRONTEND=noninteractive chroot "$1/root" sh -eu
  tar -C "$1/changes" --exclude=./var/lib/apt --exclude=./var/cache --exclude=./tmp -cf - . | tar -C "$3" -xpf -
' layer "$scratch" "$tools/machine" "$layer" >"$layer.log" 2>&1 <<'END' || { tail "$layer.log" >&2 && exit 1; }
  echo 'deb http://deb.debian.org/debian bookworm main' >/tmp/debian.list
  apt="apt-get -o Dir::Etc::SourceList=/tmp/debian.list -qq --yes --no-install-recommends"
  $apt update
  $apt install needrestart python3-apt python3-dbus </dev/null
  echo '$nrconf{restart} = "a";' >/etc/needrestart/conf.d/automatic.conf
  $apt clean
  $apt install --download-only unattended-upgrades
  mv /var/cache/apt/archives/*.deb /srv/packages
  cd /tmp
  $apt download libssl3
  dpkg-deb --raw-extract libssl3_*.deb libssl3
  dpkg-deb --raw-extract /srv/packages/haproxy_*.deb haproxy
  # The hardest update: it changes the file that Mooring writes, and asks for a restart, as
  # debhelper's scripts do by default. Before it is unpacked, it waits for as long as /hold exists.
  echo '# A new default.' >>haproxy/etc/haproxy/haproxy.cfg
  sed -i '/^exit 0/i deb-systemd-invoke restart haproxy.service\ninvoke-rc.d haproxy restart' haproxy/DEBIAN/postinst
  echo 'while [ -e /hold ]; do touch /held; sleep 0.1; done' >>haproxy/DEBIAN/preinst
  for name in haproxy libssl3; do
    sed -i 's/^Version: .*/&+update/' $name/DEBIAN/control
    mkdir -p /srv/security/$name
    dpkg-deb -Znone --build $name /srv/security/$name
  done
END

for repository in "$layer/srv/packages" "$layer"/srv/security/*; do
  (cd "$repository" && dpkg-scanpackages . >Packages)
done
cat "$tools/machine/srv/packages/Packages" >>"$layer/srv/packages/Packages"
for repository in "$layer"/srv/security/*; do
  cat >"$repository/Release" <<END
Origin: Debian
Label: Debian-Security
Codename: bookworm-security
Date: Sat, 10 Jun 2023 00:00:00 UTC
SHA256:
 $(sha256sum <"$repository/Packages" | cut -d ' ' -f 1) $(wc -c <"$repository/Packages") Packages
END
done

echo "$version" >"$layer.version"
