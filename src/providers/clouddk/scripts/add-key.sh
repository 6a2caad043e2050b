#!/bin/sh
# Lets the public key $1 log in.
set -eu
umask 077
mkdir -p ~/.ssh
file=~/.ssh/authorized_keys
# The file's last line may lack its newline.
grep -qsF "$1" "$file" || printf '\n%s mooring\n' "$1" >>"$file"
sync "$file"
