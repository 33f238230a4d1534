# shellcheck shell=bash
# A node machine: containerd, a kubelet and kube-proxy.

PAUSE_IMAGE=cluster.local/pause:1

node_address() { echo "10.90.0.$((10 + $1))"; }

running_nodes() { find "$DIR" -maxdepth 1 -name 'node-*.pid' -printf '%f\n' | tr -dc '0-9\n'; }

start_node() {
  kill_node "$1"
  boot "node-$1" isolate_node "$1"
  enter control ip link del "node-$1" 2>/dev/null || true
  enter control ip link add "node-$1" type veth peer name eth0 netns "$(init_of "node-$1")"
  enter control ip link set "node-$1" master br0 up
  enter control ip route replace "10.100.$1.0/24" via "$(node_address "$1")"
}

# As a power cut: every process dies, and no cgroup is left for the next kubelet to clean up.
kill_node() {
  halt "node-$1"
  rm -f "$DIR/node-$1.pid"
  remove_cgroups "$1"
}

isolate_node() {
  join_cgroups "$1"
  exec unshare --cgroup "$SELF" internal "$DIR" run_node "$1"
}

mount_node_state() {
  local root=$1 directory setting
  mkdir -p "$root"/{cni,kubelet,containerd,log} /var/lib/{kubelet,containerd,cni}
  for directory in /run /var/lib/cni; do mount -t tmpfs tmpfs $directory; done
  for directory in kubelet containerd; do mount --bind "$root/$directory" /var/lib/$directory; done
  mount --bind "$root/log" /var/log
  # The kubelet rewrites these machine-wide settings; it gets copies instead.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$setting" >"/run/${setting##*/}" && mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
  mount --make-rshared /
}

connect_node() {
  await link ip link show eth0
  ip addr add "$(node_address "$1")/24" dev eth0
  ip link set eth0 up
  ip route add default via "$HOST"
  sysctl -qw net.ipv4.ip_forward=1 net.bridge.bridge-nf-call-iptables=1
}

configure_node() {
  local n=$1 root=$2
  cat >"$root/cni/10-bridge.conflist" <<JSON
{"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "bridge", "bridge": "cni0",
 "isDefaultGateway": true, "hairpinMode": true,
 "ipam": {"type": "host-local", "subnet": "10.100.$n.0/24"}}]}
JSON
  cat >"$root/containerd.toml" <<TOML
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "$PAUSE_IMAGE"
restrict_oom_score_adj = true
disable_hugetlb_controller = true
cni = { bin_dir = "/usr/lib/cni", conf_dir = "$root/cni" }
TOML
  cat >"$root/kubelet.yaml" <<YAML
apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
authentication: {x509: {clientCAFile: $DIR/ca.crt}}
cgroupDriver: cgroupfs
clusterDNS: [$HOST]
clusterDomain: cluster.local
resolvConf: ""
oomScoreAdj: 0
failSwapOn: false
maxPods: 200
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 100Mi}
YAML
}

run_node() {
  local n=$1 root=$DIR/node-$1
  become "node-$n"
  mount_cgroups "$n"
  mount_node_state "$root"
  connect_node "$n"
  configure_node "$n" "$root"
  daemon containerd containerd --config "$root/containerd.toml"
  await containerd ctr version
  ctr -n k8s.io images import "$DIR/pause.tar"
  daemon kubelet kubelet --config "$root/kubelet.yaml" --kubeconfig "$KUBECONFIG" --node-ip "$(node_address "$n")"
  daemon kube-proxy kube-proxy --kubeconfig "$KUBECONFIG" --proxy-mode nftables --cluster-cidr 10.100.0.0/16 \
    --oom-score-adj 0 --conntrack-max-per-core 0
  idle
}
