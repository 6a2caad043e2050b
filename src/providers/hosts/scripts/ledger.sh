#!/bin/sh
# Functions for the scripts that follow this one.

# Sets $ledger to the file that has the ledger as Mooring wrote it, and $digest to its digest. The
# digest is empty if there is no ledger, and "edited" if no copy is intact.
find_ledger() {
  ledger=/var/lib/mooring/current/ledger.json digest=
  [ -e $ledger ] || [ -e $ledger.gz ] || return 0
  if ! digest=$(sha256sum <$ledger) || ! grep -qx "${digest%% *}  ledger.json" ${ledger%/*}/sums; then
    # The compressed copy has a checksum of its own.
    ledger=$ledger.gz digest=edited
    ! gzip --test $ledger || digest=$(gzip --decompress <$ledger | sha256sum)
  fi 2>/dev/null
  digest=$(printf %.16s "$digest")
}

# Locks out other writers until the script ends. Exits if the ledger no longer has the digest $1.
lock_ledger() {
  exec 9</var/lib/mooring
  flock 9
  find_ledger
  if [ "$digest" != "$1" ]; then
    cat >/dev/null
    echo "its ledger has just changed" >&2
    exit 75
  fi
}
