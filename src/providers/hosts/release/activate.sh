#!/bin/sh
# Puts the current release into effect. It touches only what differs, and may be repeated.
set -eu
cd /var/lib/mooring/current
run=/run/mooring
units=/etc/systemd/system
mkdir -p $run

[ ! -e $units/mooring-haproxy.service ] || exec sh upgrade.sh

# The active host has all of the addresses, the anchor first among them. No host has any other.
addresses_are_current() {
  ip -oneline address show | awk '
    FILENAME == "-" { held[$4]; next }
    FILENAME == "addresses" { if (FNR == 1) active = $1 in held; wanted[$1]; wrong += active && !($1 in held); next }
    { wrong += !($1 in wanted) && ($1 in held) }
    END { exit wrong > 0 }
  ' - addresses $run/announced
}

# A keepalived that is still busy with one reload can miss the next, so it is asked once more.
wait_for_addresses() {
  for seconds in 4 10; do
    deadline=$(($(date +%s) + seconds))
    while [ "$(date +%s)" -lt $deadline ]; do
      addresses_are_current && return
      sleep 0.04
    done
    [ $seconds = 10 ] || systemctl reload mooring-keepalived || break
  done
  echo "keepalived keeps its previous addresses"
  return 1
}

units_are_current() {
  for unit in *.service; do
    cmp -s "$unit" "$units/$unit" || return
  done
  for unit in proxies watch keepalived; do
    [ -L $units/multi-user.target.wants/mooring-$unit.service ] || return
  done
}

if ! units_are_current; then
  install -m 644 ./*.service $units
  # This reloads systemd too.
  systemctl --quiet enable mooring-proxies mooring-watch mooring-keepalived
fi

perl proxies.pl apply
perl watch.pl once
if ! cat ./*.pl ./*.pm | cmp -s - $run/programs; then
  systemctl restart mooring-proxies mooring-watch
  cat ./*.pl ./*.pm >$run/programs
fi
systemctl start mooring-proxies mooring-watch

if ! systemctl --quiet is-active mooring-keepalived; then
  systemctl restart mooring-keepalived
elif ! cmp -s keepalived.conf $run/keepalived.conf; then
  sort -u -o $run/announced addresses $run/announced
  systemctl reload mooring-keepalived
fi
wait_for_addresses
cp addresses $run/announced
