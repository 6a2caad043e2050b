#!/bin/sh
# Boots the layers $1, with its changes under the directory $2, in the cgroup $3.
# It runs in namespaces of its own, so its mounts end with it.
set -eu
image=$1 disk=$2 cgroup=$3

mkdir -p "$cgroup" "$disk/changes" "$disk/work" "$disk/root"
echo 0 >"$cgroup/cgroup.procs"
mount -t tmpfs tmpfs /run
mount -t overlay overlay -o "lowerdir=$image,upperdir=$disk/changes,workdir=$disk/work" "$disk/root"
chroot "$disk/root" sh -eu <"$disk/first-boot"

# shellcheck disable=SC2016 # The inner shell expands it.
exec unshare --cgroup sh -euc '
  umount --recursive --lazy /sys/fs/cgroup
  mount -t cgroup2 cgroup2 /sys/fs/cgroup
  export SYSTEMD_NSPAWN_API_VFS_WRITABLE=network
  exec systemd-nspawn --boot --directory="$1" --register=no --keep-unit --resolv-conf=off \
    --capability=CAP_NET_ADMIN --timezone=off --link-journal=no --console=read-only
' boot "$disk/root"
