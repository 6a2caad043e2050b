#!/bin/sh
# Makes sshd read its files again. Open sessions stay, including the one that runs this.
if systemctl is-active --quiet ssh.socket; then
  # With socket activation, the service may not be running, and does not survive a reload if it is.
  systemctl daemon-reload
  systemctl stop ssh.socket ssh.service
  systemctl start ssh.socket || systemctl start ssh.service
else
  systemctl reload ssh
fi
