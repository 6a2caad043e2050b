#!/bin/sh
# Reports the state of the host, whose address is $1, and changes nothing. The ledger is sent unless
# its digest is $2.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin
state=/var/lib/mooring

for program in haproxy keepalived nft conntrack ip; do
  command -v $program >/dev/null || echo "lacks $program"
done
id haproxy >/dev/null 2>&1 || echo "lacks a user"

# Wait for any change that is in progress.
if [ -d $state ]; then
  exec 9<$state
  flock --shared 9
fi

echo "version nftables $(nft --version 2>/dev/null)"
# These checks are slow, and a host whose release has this file has already passed them.
if [ ! -e $state/current/fitness ]; then
  echo "version keepalived $(keepalived --version 2>&1 | grep -m 1 '^Keepalived')"
  echo "version HAProxy $(haproxy -v 2>/dev/null | head -n 1)"
  echo "version Linux $(uname -r)"
  echo "version systemd $(systemctl --version | head -n 1)"
fi

# Mooring's addresses are in two files, and the first of them is the anchor.
ip -oneline address show 2>/dev/null | awk -v own="$1" -v current=$state/current/addresses '
  BEGIN {
    while ((getline <current) > 0) { floating[$1]; if (!anchor) anchor = $1 }
    while ((getline <"/run/mooring/announced") > 0) floating[$1]
  }
  $4 == anchor { print "active" }
  $4 in floating { next }
  / scope global / && $4 !~ ($3 == "inet" ? "/32$" : "/128$") { print "subnet", $2, $4 }
  { sub("/.*", "", $4) }
  $4 == own { print "interface", $2 }
  !/ scope host | temporary / { print "address", $2, $4 }'
ip -oneline route show table all 2>/dev/null |
  awk '{ for (i = 1; i < NF; i++) if ($i == "via") found[$(i + 1 + ($(i + 1) ~ /^inet/))] } END { for (it in found) print "gateway", it }'
ss --no-header --listening --tcp --numeric 2>/dev/null | awk '{ print "listens", $4 }'
awk '/^MemAvailable/ { print "memory", $2 } /^Max open files/ { print "files", $5 }' /proc/meminfo /proc/1/limits
echo "cores $(nproc)"
haproxy -v 2>/dev/null | sed -n '1s/^/haproxy /p'

find_ledger
# shellcheck disable=SC2154 # ledger.sh sets it.
[ -n "$digest" ] && cd $state/current || exit 0
echo "release $(cat release)"
[ ! -e $state/standby ] || echo standby
sha256sum --status --check sums 2>/dev/null || echo "fault its files were edited"
units=
for unit in *[!@].service; do
  units="$units ${unit%.service}"
  [ -L "/etc/systemd/system/multi-user.target.wants/$unit" ] || echo "fault ${unit%.service} is disabled"
done
obstacles=$(grep -shvxE '0?|MASTER|BACKUP' /run/mooring/standby /run/mooring/haproxy-down /run/mooring/vrrp-state)
# shellcheck disable=SC2086 # It is a list.
systemctl is-active $units | awk -v units="$units" -v is_held="${obstacles:+1}" '
  BEGIN { split(units, names) }
  !/^(active|reloading)$/ { print "fault " names[NR] " is not running"; next }
  names[NR] == "mooring-keepalived" && !is_held { print "eligible" }'
for file in keepalived.conf rules.nft direct; do
  [ ! -e $file ] || cmp -s $file /run/mooring/$file || echo "fault its $file is not loaded"
done
[ ! -e needrestart.conf ] || cmp -s needrestart.conf /etc/needrestart/conf.d/mooring.conf || echo "fault its files were edited"
(cd /run/mooring && cat haproxy/*.failed over_share fitness direct-failed direct-full flow-stamp) 2>/dev/null

echo "digest $digest"
if [ "$digest" != "$2" ] && [ "$digest" != edited ]; then
  printf 'ledger '
  # shellcheck disable=SC2154 # The same.
  gzip --decompress --force <"$ledger" | tr -d '\n'
fi
