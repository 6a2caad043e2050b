#!/bin/sh
# Stores and activates the release on standard input, provided that the ledger here still has the
# digest $1. $2 is the release's digest, and $3 the size of its files in bytes. Any output is the
# reason why the previous release was kept. The script prints nothing before its end, so it finishes
# even if the connection is lost.
set -eu
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin
state=/var/lib/mooring

mkdir -p $state /run/mooring 2>&1 || exit 0
cd $state
lock_ledger "$1"

old=$(readlink current || true)
new=release-$2-$$
log=/run/mooring/apply.log

unpack() {
  mkdir -m 700 "$new" && cd "$new" &&
    perl -ne 'if (/^=== ([\w.@-]+)$/) { open STDOUT, ">", $1 or die "$1: $!\n" } else { print }' &&
    { [ "$(cat ./* | wc -c)" -eq "$3" ] || ! echo "the files do not fit on its disk"; } &&
    gzip --fast --keep --no-name ledger.json &&
    sha256sum -- * | sed -E 'p; s|  (.*\.service)$|  /etc/systemd/system/\1|' | uniq >../sums &&
    mv ../sums . && echo "$2" >release && sync ./* .
}

# keepalived may end at a reload if its file is bad.
check() {
  cmp -s "$new/keepalived.conf" /run/mooring/keepalived.conf ||
    keepalived --config-test --use-file "$state/$new/keepalived.conf" >$log 2>&1
}

switch_to() {
  ln -sfn "$1" next && mv -T next current && sync . && sh current/activate.sh
}

if ! (unpack "$@") >$log 2>&1 || ! check; then
  refused=true
elif ! switch_to "$new" >$log 2>&1; then
  refused=true
  if [ -n "$old" ]; then
    switch_to "$old" >/dev/null 2>&1 || true
  else
    systemctl disable --now mooring-keepalived mooring-fitness mooring-watch mooring-proxies >/dev/null 2>&1 || true
    systemctl stop mooring.slice >/dev/null 2>&1 || true
    rm -rf /run/mooring/haproxy
    rm -f current
  fi
fi
find . -maxdepth 1 -name 'release-*' ! -name "$(readlink current)" -exec rm -rf {} +
if [ -n "${refused-}" ]; then
  # The attempt's folder name is removed, so that the same cause always gives the same message.
  sed -E 's|(/var/lib/mooring/)?release-[-0-9a-f]*/||g' $log | grep . || echo "it gives no reason"
fi
