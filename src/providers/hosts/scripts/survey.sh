#!/bin/sh
# Tells of the host, whose address is $1, and changes nothing.
# The ledger is sent unless its digest is $2.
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

anchor=
read -r anchor _ 2>/dev/null <$state/current/addresses
ip -oneline address show 2>/dev/null | awk -v own="$1" -v anchor="${anchor%/*}" '
  / scope global / && $4 !~ ($3 == "inet" ? "/32$" : "/128$") { print "subnet", $2, $4 }
  { sub("/.*", "", $4) }
  $4 == own { print "interface", $2 }
  $4 == anchor { print "active" }'
ss --no-header --listening --tcp --numeric 2>/dev/null | awk '{ print "listens", $4 }'
awk '/^MemAvailable/ { print "memory", $2 } /^Max open files/ { print "files", $5 }' /proc/meminfo /proc/1/limits
echo "cores $(nproc)"
haproxy -v 2>/dev/null | sed -n '1s/^/haproxy /p'

digest=$(ledger_digest)
[ -n "$digest" ] && cd $state/current || exit 0
echo "release $(cat release)"
sha256sum --status --check sums 2>/dev/null || echo "fault its files were edited"
units=
for unit in *[!@].service; do
  units="$units ${unit%.service}"
  [ -L "/etc/systemd/system/multi-user.target.wants/$unit" ] || echo "fault ${unit%.service} is disabled"
done
# shellcheck disable=SC2086 # It is a list.
systemctl is-active $units | awk -v units="$units" '
  BEGIN { split(units, names) }
  !/^(active|reloading)$/ { print "fault " names[NR] " is not running" }'
for file in keepalived.conf rules.nft; do
  cmp -s $file /run/mooring/$file || echo "fault its $file is not loaded"
done
cat /run/mooring/haproxy/*.failed /run/mooring/over_share 2>/dev/null

echo "digest $digest"
if [ "$digest" != "$2" ] && [ "$digest" != edited ]; then
  printf 'ledger '
  intact_ledger | tr -d '\n'
fi
