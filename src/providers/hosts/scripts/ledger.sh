#!/bin/sh
# Functions for the scripts that follow this one.

# Prints the ledger as Mooring wrote it. If the file was edited, that is the compressed copy, which
# has a checksum of its own.
intact_ledger() (
  cd /var/lib/mooring/current || exit
  if grep '  ledger.json$' sums | sha256sum --status --check; then
    cat ledger.json
  else
    gzip --test ledger.json.gz && gzip --decompress <ledger.json.gz
  fi
) 2>/dev/null

# Prints nothing if there is no ledger, and "edited" if no copy is intact.
ledger_digest() {
  [ -e /var/lib/mooring/current/ledger.json ] || [ -e /var/lib/mooring/current/ledger.json.gz ] || return 0
  # The pattern is the digest of no text.
  intact_ledger | sha256sum | cut -c -16 | sed 's/^e3b0c44298fc1c14$/edited/'
}

# Keeps other writers out until the script ends, or ends it if the ledger no longer has the digest $1.
lock_ledger() {
  exec 9</var/lib/mooring
  flock 9
  if [ "$(ledger_digest)" != "$1" ]; then
    cat >/dev/null
    echo "its ledger has just changed" >&2
    exit 75
  fi
}
