#!/bin/sh
# Upgrades from format version 1, in which one HAProxy served every balancer. Each new process gets
# its listening sockets from the old one, which then stays until its last connection ends. If this
# fails, the old process serves on, and the previous release puts its unit back.
set -eu
run=/run/mooring
units=/etc/systemd/system

undo() {
  for name in proxies fitness; do
    systemctl --quiet disable --now mooring-$name || true
  done
  systemctl stop mooring.slice || true
  rm -rf $run/haproxy $run/programs $run/fitness $run/vrrp-state
}

# Undoing would end the connections that the new processes have accepted, so as much as possible is
# checked first.
perl proxies.pl check
trap undo EXIT
# Under this unit, systemd neither restarts the old process nor tells keepalived that it has ended.
# HAProxy 2.6 can crash as it exits after its last connection, so a failure is forgotten too.
cat >/run/systemd/system/mooring-haproxy.service <<'END'
[Unit]
Description=HAProxy for connections from before Mooring's upgrade
CollectMode=inactive-or-failed

[Service]
Type=notify
ExecStart=/bin/false
END
rm -f $units/mooring-haproxy.service $units/multi-user.target.wants/mooring-haproxy.service
install -m 644 mooring-haproxy@.service $units
systemctl daemon-reload
if systemctl --quiet is-active mooring-haproxy; then
  echo "OPTIONS=-x $run/haproxy.sock" >$run/haproxy/options
fi
perl proxies.pl apply
rm -f $run/haproxy/options
if cut -d ' ' -f 3- $run/haproxy/*.failed 2>/dev/null | grep -m 1 .; then
  exit 1
fi
sh activate.sh
trap - EXIT
systemctl kill --kill-who=main --signal=USR1 mooring-haproxy 2>/dev/null || true
rm -f $run/haproxy.sock $run/haproxy.cfg $run/haproxy-silent $run/health $run/watch.pl
