#!/bin/sh
# Installs the packages that the arguments name.
# It writes only to a log, so it runs on to its end if the connection is lost.
export DEBIAN_FRONTEND=noninteractive LC_ALL=C
log=/var/log/mooring-install.log

flock --nonblock --close --conflict-exit-code 75 /run/mooring-install.lock timeout 900 sh -c "
  exec >$log 2>&1
  dpkg --configure --pending
  apt-get update
  apt-get install --yes --no-install-recommends --no-upgrade -o Dpkg::Options::=--force-confold $*
"
status=$?

if [ $status -eq 75 ]; then
  echo "an earlier attempt is still running" >&2
elif [ $status -ne 0 ] && grep -q 'Could not get lock' $log; then
  echo "another program holds the package lock" >&2
  status=75
else
  tail -n 3 $log >&2
fi
exit $status
