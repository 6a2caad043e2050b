#!/bin/sh
# Prints the versions of a host's programs, and how many clients are connected to its balancers over TCP.
export LC_ALL=C PATH=/usr/sbin:/usr/bin:/sbin:/bin

first_version() {
  "$@" 2>&1 | grep -oE '[0-9]+\.[0-9]+[.0-9]*' | head -n 1
}

echo "haproxy $(first_version haproxy -v)"
echo "keepalived $(first_version keepalived --version)"
echo "nftables $(first_version nft --version)"
echo "kernel $(uname -r)"
ss --no-header --tcp --numeric state established | awk '
  BEGIN { while ((getline <"/var/lib/mooring/current/namespaces") > 0) floating[$1] }
  { sub(/:[0-9]+$/, "", $3); gsub(/[][]/, "", $3); count += $3 in floating }
  END { print "connections", count + 0 }'
