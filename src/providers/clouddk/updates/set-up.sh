#!/bin/sh
# Writes each path among the arguments with the text that follows it, and starts the timer.
set -eu
umask 022

policy=/usr/sbin/policy-rc.d
if [ -e $policy ] && ! grep -q 'Written by Mooring' $policy; then
  mv $policy $policy.before-mooring
fi

while [ $# -gt 0 ]; do
  mkdir -p "${1%/*}"
  # APT, needrestart and systemd ignore a name with this ending.
  printf %s "$2" >"$1~"
  case $2 in '#!'*) chmod +x "$1~" ;; esac
  sync "$1~"
  mv "$1~" "$1"
  shift 2
done

# This reloads systemd too.
systemctl enable --quiet --now mooring-updates.timer
