# shellcheck shell=bash
# Gives each node cgroups of its own, so that kubelets do not remove each other's pods.
# node-N.cgroups lists them, as "CONTROLLER DIRECTORY"; cgroup v2's one hierarchy is called "unified".

plan_cgroups() {
  local controller path name
  name=lockstile-$(cksum <<<"$DIR" | cut -d' ' -f1)-node-$1
  if [[ -e /sys/fs/cgroup/cgroup.controllers ]]; then
    # In v2 the caller's group, having processes, cannot hand controllers down.
    echo "unified /sys/fs/cgroup/$name"
    return
  fi
  # Children of the caller's groups, so that its limits still apply.
  while IFS=: read -r _ controller path; do
    [[ -z $controller ]] || echo "$controller /sys/fs/cgroup/${controller#name=}${path%/}/$name"
  done </proc/self/cgroup
}

join_cgroups() {
  local controller group file
  plan_cgroups "$1" >"$DIR/node-$1.cgroups"
  while read -r controller group; do
    mkdir -p "$group"
    if [[ $controller == cpuset ]]; then
      for file in cpuset.{cpus,mems}; do cat "$group/../$file" >"$group/$file"; done
    fi
    echo $$ >"$group/cgroup.procs"
  done <"$DIR/node-$1.cgroups"
}

# In the node's cgroup namespace: makes its groups the roots.
mount_cgroups() {
  local controller
  umount -R /sys/fs/cgroup
  mount -t sysfs sysfs /sys
  mount -t tmpfs tmpfs /sys/fs/cgroup
  while read -r controller _; do
    if [[ $controller == unified ]]; then
      mount -t cgroup2 cgroup2 /sys/fs/cgroup
      mkdir /sys/fs/cgroup/init
      echo $$ >/sys/fs/cgroup/init/cgroup.procs
      sed -E 's/(^| )/&+/g' /sys/fs/cgroup/cgroup.controllers >/sys/fs/cgroup/cgroup.subtree_control
    else
      mkdir "/sys/fs/cgroup/${controller#name=}"
      mount -t cgroup -o "${controller/#name=/none,name=}" cgroup "/sys/fs/cgroup/${controller#name=}"
    fi
  done <"$DIR/node-$1.cgroups"
}

remove_cgroups() {
  local group
  [[ -f $DIR/node-$1.cgroups ]] || return 0
  while read -r _ group; do
    find "$group" -depth -type d -delete 2>/dev/null || true
  done <"$DIR/node-$1.cgroups"
}
