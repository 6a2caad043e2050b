#!/usr/bin/env bash
# The first process of a node: it has its own network, mounts and process IDs already.
# The current directory holds the node's configuration.
set -euo pipefail

name=$1
[[ $$ == 1 ]] || { echo "this would change the machine itself" >&2 && exit 1; }

# The node's cgroups hang under the caller's, and it sees them as its root.
if [[ ${2-} != inside ]]; then
  if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
    # In version 2, a cgroup that has processes cannot hand controllers down.
    echo /sys/fs/cgroup
  else
    sed -E 's/^0::/0:unified:/; s/^[0-9]+:(name=)?([^:]*):/\/sys\/fs\/cgroup\/\2/' /proc/self/cgroup
  fi | while read -r parent; do
    [[ -d $parent ]] || continue
    group="$parent/${PWD##*/}"
    echo "$group" >>cgroups
    mkdir "$group"
    if [[ $parent == /sys/fs/cgroup/cpuset* ]]; then
      cat "$parent/cpuset.cpus" >"$group/cpuset.cpus"
      cat "$parent/cpuset.mems" >"$group/cpuset.mems"
    fi
    echo 1 >"$group/cgroup.procs"
  done
  exec unshare --cgroup bash "$0" "$name" inside
fi

grep -E '^\S+ /sys/fs/cgroup' /proc/mounts >cgroup-mounts
umount --recursive /sys/fs/cgroup
while read -r source path type options _; do
  mkdir -p "$path"
  mount -t "$type" -o "${options/#ro,/rw,}" "$source" "$path"
done <cgroup-mounts
if [[ -f /sys/fs/cgroup/cgroup.controllers ]]; then
  mkdir /sys/fs/cgroup/init
  echo 1 >/sys/fs/cgroup/init/cgroup.procs
  sed -E 's/\S+/+&/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
fi

# The kubelet sets these for the whole machine, unless it finds them so.
for setting in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
  kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
  file=$(mktemp -p .)
  echo "${setting#*=}" >"$file"
  mount --bind "$file" "/proc/sys/${setting%=*}"
done

for directory in /run /var/lib /var/log; do
  mount -t tmpfs tmpfs "$directory"
done
mount --make-rshared /
echo "$name" >/proc/sys/kernel/hostname
echo 1 >/proc/sys/net/ipv4/ip_forward
echo 1 >/proc/sys/net/ipv6/conf/all/forwarding

containerd --config containerd.toml &>containerd.log &
until ctr --address containerd.sock version &>/dev/null; do sleep 0.1; done
for image in images/*.tar; do
  ctr --address containerd.sock --namespace k8s.io images import "$image"
done

# It exits when its node's addresses change, and counts on being restarted.
while true; do
  kube-proxy --config kube-proxy.yaml &>>kube-proxy.log || sleep 0.2
done &

kubelet --config kubelet.yaml --kubeconfig kubeconfig "$(<kubelet-flag)" &
wait $!
