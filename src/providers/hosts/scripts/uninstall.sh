#!/bin/sh
# Removes all that Mooring has put on a host, except the packages. It may be interrupted and
# repeated, since the ledger is removed last.
set -eu
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin
state=/var/lib/mooring
run=/run/mooring
units=/etc/systemd/system

# keepalived stops first, and tells another host to take over. `haproxy` is the unit of format
# version 1.
for name in keepalived fitness watch proxies haproxy; do
  rm -f $units/multi-user.target.wants/mooring-$name.service
  systemctl stop mooring-$name.service 2>/dev/null || ! systemctl --quiet is-active mooring-$name.service
done
cat $run/announced $state/current/addresses 2>/dev/null | sed 's/^/address del /' | ip -force -batch - 2>/dev/null || true
systemctl stop 'mooring-haproxy@*.service' mooring.slice

# Forwarding is turned off first: without the table, the host would route for everybody.
for setting in ipv4/ip_forward ipv6/conf/all/forwarding; do
  mark=forwards-${setting%%/*}
  if [ -e "$run/$mark" ] || grep -qsxF "$(cat /proc/sys/kernel/random/boot_id)" "$state/$mark"; then
    echo 0 >/proc/sys/net/$setting
  fi
done
for table in 'inet mooring' 'arp mooring' 'inet mooring_udp' 'netdev mooring'; do
  if nft list chains 2>/dev/null | grep -q "^table $table "; then
    nft "delete table $table"
  fi
done
for family in -4 -6; do
  for table in $(ip $family rule show 2>/dev/null | sed -n 's/^32700:.* fwmark 0x4d.* lookup //p'); do
    ip $family route flush table "$table" 2>/dev/null || true
    ip $family rule del pref 32700 lookup "$table"
  done
done

for name in keepalived fitness watch proxies haproxy; do
  rm -f $units/mooring-$name.service
done
rm -rf $units/mooring-haproxy@*.service /run/systemd/system/mooring-haproxy* /run/systemd/system/mooring-.slice.d
systemctl daemon-reload
systemctl reset-failed 'mooring-*'

rm -f /etc/needrestart/conf.d/mooring.conf
rm -rf $run $run.priority
rm -rf $state
