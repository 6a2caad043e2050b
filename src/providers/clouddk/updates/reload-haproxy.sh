#!/bin/sh
# Written by Mooring, which reverts edits.
# Reloads HAProxy if its program or one of its libraries has been replaced. The master process then
# executes the new program, and the old workers keep their connections.
set -eu
master=$(systemctl show --property MainPID --value haproxy)
grep -qsE ' r-xp .* /(usr|lib).* \(deleted\)$' "/proc/$master/maps" || exit 0

# The new worker reads the backends' health from this file, which is as old as the last reload.
health=/run/haproxy/health
perl -MIO::Socket::UNIX -e '
  alarm 10;
  my $socket = IO::Socket::UNIX->new(Peer => "/run/haproxy/admin.sock") or exit 1;
  print $socket "show servers state\n";
  print while <$socket>;
' >$health.update || echo 1 >$health.update
mv $health.update $health
systemctl reload haproxy
