#!/bin/sh
# Puts the current release into effect. It touches only what differs, and may be repeated.
set -eu
cd /var/lib/mooring/current
run=/run/mooring
units=/etc/systemd/system
mkdir -p $run

fail() {
  echo "$1"
  [ $# -lt 2 ] || journalctl --unit "$2" --since -20s --output cat | grep -F '[ALERT]' | tail -n 3
  exit 1
}

# Waits for the test $1 to pass. A daemon that is still busy with one reload can miss the next, so
# the unit $2 is asked once more.
settle() {
  for seconds in 4 10; do
    deadline=$(($(date +%s) + seconds))
    while [ "$(date +%s)" -lt $deadline ]; do
      "$1" && return
      sleep 0.04
    done
    [ $seconds = 10 ] || systemctl reload "$2" || return
  done
  return 1
}

haproxy_is_current() {
  [ "$(perl watch.pl ask 'show info' | sed -n 's/^description: //p')" = "$description" ]
}

# The active host has all of the addresses, the anchor first among them. No host has any other.
addresses_are_current() {
  ip -oneline address show | awk '
    FILENAME == "-" { held[$4]; next }
    FILENAME == "addresses" { if (FNR == 1) active = $1 in held; wanted[$1]; wrong += active && !($1 in held); next }
    { wrong += !($1 in wanted) && ($1 in held) }
    END { exit wrong > 0 }
  ' - addresses $run/announced
}

for unit in *.service; do
  if ! cmp -s "$unit" "$units/$unit" || [ ! -L "$units/multi-user.target.wants/$unit" ]; then
    install -m 644 ./*.service $units
    # This reloads systemd too.
    systemctl --quiet enable mooring-haproxy mooring-watch mooring-keepalived
    break
  fi
done

description=$(sed -n 's/^ *description //p' haproxy.cfg)
if ! systemctl --quiet is-active mooring-haproxy || grep -qsx 1 $run/haproxy-silent; then
  systemctl restart mooring-haproxy || fail "HAProxy does not start" mooring-haproxy
elif ! cmp -s haproxy.cfg $run/haproxy.cfg || ! haproxy_is_current; then
  perl watch.pl ask 'show servers state' >$run/health
  systemctl reload mooring-haproxy
fi
settle haproxy_is_current mooring-haproxy || fail "HAProxy keeps its previous configuration" mooring-haproxy

perl watch.pl once
if ! cmp -s watch.pl $run/watch.pl || ! systemctl --quiet is-active mooring-watch; then
  systemctl restart mooring-watch
fi

if ! systemctl --quiet is-active mooring-keepalived; then
  systemctl restart mooring-keepalived
elif ! cmp -s keepalived.conf $run/keepalived.conf; then
  sort -u -o $run/announced addresses $run/announced
  systemctl reload mooring-keepalived
fi
settle addresses_are_current mooring-keepalived || fail "keepalived keeps its previous addresses"
cp addresses $run/announced
