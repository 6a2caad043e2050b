#!/bin/sh
# Puts the current release into effect. It touches only what differs, and may be repeated.
set -eu
cd /var/lib/mooring/current
run=/run/mooring
units=/etc/systemd/system
mkdir -p $run

[ ! -e $units/mooring-haproxy.service ] || exec sh upgrade.sh

# Each address that the host has, as the file `addresses` would list it.
held() {
  ip -oneline address show | awk '{ print $4, "dev", $2 }'
}

# Whether the addresses are right: the active host, which has the anchor, has them all, and no host
# has an old one, or one on the wrong interface.
addresses_are_current() {
  held | awk '
    FILENAME == "-" { held[$0]; next }
    FILENAME == "addresses" { if (FNR == 1) active = $0 in held; wanted[$0]; wrong += active && !($0 in held); next }
    { wrong += !($0 in wanted) && ($0 in held) }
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

# Whether the host has the anchors of the first $1 instances.
holds() {
  ! head -n "$1" addresses | grep -qvxF "$(held)"
}

# At a reload, keepalived stays active only if every instance of the group is. So on the active
# host, a new instance is first started outside the group.
start_new_instances() {
  grep -q '^vrrp_sync_group' keepalived.conf && holds 1 || return 0
  identity='^    (interface|virtual_router_id|unicast_src_ip) '
  [ "$(grep -E "$identity" keepalived.conf)" != "$(grep -sE "$identity" $run/keepalived.conf)" ] || return 0
  sed '/^vrrp_sync_group/,/^}/d' keepalived.conf >$run/keepalived.conf
  systemctl kill --kill-who=main --signal=HUP mooring-keepalived
  # The instance that it replaces may have the same anchor.
  for _ in 1 2 3 4 5; do
    sleep 1
    ! holds "$(grep -c '^vrrp_instance' keepalived.conf)" || break
  done
}

# The previous release is compared too: if its programs were edited, those may be the ones that run.
programs_are_current() {
  for release in ../release-*; do
    cat "$release"/*.pl "$release"/*.pm | cmp -s - $run/programs || return
  done
}

units_are_current() {
  for unit in *.service; do
    cmp -s "$unit" "$units/$unit" || return
  done
  for unit in fitness proxies watch keepalived; do
    [ -L $units/multi-user.target.wants/mooring-$unit.service ] || return
  done
}

if ! units_are_current; then
  install -m 644 ./*.service $units
  # This reloads systemd too.
  systemctl --quiet enable mooring-fitness mooring-proxies mooring-watch mooring-keepalived
fi
needrestart=/etc/needrestart/conf.d/mooring.conf
cmp -s needrestart.conf $needrestart || install -D -m 644 needrestart.conf $needrestart

# A listener that switches between proxy and direct forwarding gains the new path before it loses
# the old.
touch $run/direct
awk '!seen[$1, $2, $3, $4]++' $run/direct direct >$run/direct.next
if ! cmp -s $run/direct.next $run/direct; then
  mv $run/direct.next $run/direct
  perl watch.pl direct
fi
perl proxies.pl apply
cp direct $run/direct.next
mv $run/direct.next $run/direct
perl watch.pl once
if ! programs_are_current; then
  systemctl restart mooring-fitness mooring-proxies mooring-watch
  cat ./*.pl ./*.pm >$run/programs
fi
systemctl start mooring-fitness mooring-proxies mooring-watch

if ! systemctl --quiet is-active mooring-keepalived; then
  systemctl restart mooring-keepalived
elif ! cmp -s keepalived.conf $run/keepalived.conf; then
  touch $run/announced
  sort -u -o $run/announced addresses $run/announced
  start_new_instances
  systemctl reload mooring-keepalived
fi
wait_for_addresses
cp addresses $run/announced
