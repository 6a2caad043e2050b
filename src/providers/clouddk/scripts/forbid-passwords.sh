#!/bin/sh
# sshd keeps the first value that it reads, so these lines go above the Include of any drop-in.
set -eu
file=/etc/ssh/sshd_config
draft=$file.$$
trap 'rm -f "$draft"' EXIT
{
  printf '%s no\n' PasswordAuthentication KbdInteractiveAuthentication ChallengeResponseAuthentication
  sed -E '/^(Password|KbdInteractive|ChallengeResponse)Authentication /d' "$file"
} >"$draft"
# sshd's test needs this folder, which is absent while no sshd runs.
mkdir -p /run/sshd
sshd -t -f "$draft"
sync "$draft"
mv "$draft" "$file"
