#!/bin/sh
# Tells of the host, whose address is $1, and changes nothing. $2 is the anchor.
# The ledger is sent unless its digest is $3.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin
state=/var/lib/mooring

for program in haproxy keepalived nft conntrack ip; do
  command -v $program >/dev/null || echo "lacks $program"
done
id haproxy >/dev/null 2>&1 || echo "lacks a user"

# Any change that is under way ends first.
if [ -d $state ]; then
  exec 9<$state
  flock --shared 9
fi

ip -oneline address show 2>/dev/null | awk -v own="$1" -v anchor="$2" '
  { sub("/.*", "", $4) }
  $4 == own { print "interface", $2 }
  $4 == anchor { print "active" }'
ss --no-header --listening --tcp --numeric 2>/dev/null | awk '{ print "listens", $4 }'

cd $state/current 2>/dev/null && [ -e ledger.json ] || exit 0
echo "release $(cat release)"
sha256sum --status --check sums 2>/dev/null || echo "fault its files were edited"
for unit in haproxy watch keepalived; do
  [ -L /etc/systemd/system/multi-user.target.wants/mooring-$unit.service ] || echo "fault mooring-$unit is disabled"
done
systemctl is-active mooring-haproxy mooring-watch mooring-keepalived | awk '
  BEGIN { split("haproxy watch keepalived", units) }
  !/^(active|reloading)$/ { print "fault mooring-" units[NR] " is not running" }'
for file in haproxy.cfg keepalived.conf rules.nft; do
  cmp -s $file /run/mooring/$file || echo "fault its $file is not loaded"
done
loaded=$(perl watch.pl ask 'show info' | sed -n 's/^description: //p')
grep -qx " *description $loaded" haproxy.cfg || echo "fault HAProxy does not run its configuration"

digest=$(sha256sum <ledger.json | cut -c -16)
echo "digest $digest"
if [ "$digest" != "$3" ]; then
  printf 'ledger '
  tr -d '\n' <ledger.json
fi
