#!/bin/sh
# Sets the ports that sshd listens on to the arguments, whether it or systemd opens them.
set -eu
file=/etc/ssh/sshd_config
draft=$file.$$
no_ports='/^[[:space:]]*Port[[:space:]=]/Id'
trap 'rm -f "$draft"' EXIT
{
  printf 'Port %s\n' "$@"
  sed -E "$no_ports" "$file"
} >"$draft"
mkdir -p /run/sshd
sshd -t -f "$draft"
sync "$draft"
mv "$draft" "$file"
# Unlike other settings, `Port` lines accumulate, so they are removed from the drop-ins too.
for drop_in in /etc/ssh/sshd_config.d/*.conf; do
  [ ! -f "$drop_in" ] || sed -i -E "$no_ports" "$drop_in"
done

# The name sorts after the file that Ubuntu generates.
folder=/etc/systemd/system/ssh.socket.d
mkdir -p $folder
{
  printf '[Socket]\nListenStream=\n'
  printf 'ListenStream=0.0.0.0:%s\n' "$@"
} >$folder/draft
sync $folder/draft
mv $folder/draft $folder/zz-mooring.conf
