#!/bin/sh
# Makes sshd take up its files. Sessions stay, this one included.
if systemctl is-active --quiet ssh.socket; then
  # Under its socket, the service may not be running, and does not survive a reload if it is.
  systemctl daemon-reload
  systemctl stop ssh.socket ssh.service
  systemctl start ssh.socket || systemctl start ssh.service
else
  systemctl reload ssh
fi
