#!/bin/sh
# Finds nothing unless the timer is on, and the files after $1 together have the MD5 $1.
# Otherwise it prints why the last update failed, if it did.
digest=$1
shift
[ "$(cat "$@" 2>/dev/null | md5sum)" = "$digest  -" ] || exit 66
systemctl is-enabled --quiet mooring-updates.timer || exit 66
systemctl is-active --quiet mooring-updates.timer || exit 66
cat /run/mooring-updates.failure 2>/dev/null || true
