#!/bin/sh
# Written by Mooring, which reverts edits.
# Installs security updates, and leaves the first failure in a file that Mooring reads.
export DEBIAN_FRONTEND=noninteractive LC_ALL=C.UTF-8
# In memory, so that a full disk is reported too.
report=/run/mooring-updates.failure
failure=

# The steps after a failure still run: one dead mirror must not hold back the others' updates.
attempt() {
  output=$(timeout 3600 "$@" 2>&1)
  status=$?
  printf '%s\n' "$output"
  # For `apt-get update`, a mirror that does not answer is only a warning.
  cause=$(printf '%s\n' "$output" | grep -m 1 -E '^(E: |W: Failed to fetch|dpkg: error)')
  if [ $status -ne 0 ] || [ -n "$cause" ]; then
    cause=${cause:-$(printf '%s\n' "$output" | tail -n 1)}
    failure=${failure:-"$*: ${cause:-exit status $status}"}
  fi
}

attempt apt-get update
# unattended-upgrade fails for good after an update that was interrupted at the wrong moment.
attempt dpkg --force-confdef --force-confold --configure --pending
if ! command -v unattended-upgrade >/dev/null; then
  attempt apt-get install --yes --no-install-recommends unattended-upgrades
fi
attempt unattended-upgrade
# APT has run this too, and ignored a failure.
attempt /usr/local/lib/mooring/reload-haproxy

printf %s "$failure" >$report~
mv $report~ $report
[ -z "$failure" ]
