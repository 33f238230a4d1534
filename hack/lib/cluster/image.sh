# shellcheck shell=bash
# Images for the nodes, made without Docker or a registry.

# pack_image ARCHIVE NAME ENTRYPOINT_JSON [BINARY...]: a `docker save` archive of busybox and the binaries.
pack_image() {
  local archive=$1 name=$2 entrypoint=$3 work applet
  shift 3
  work=$(mktemp -d -p "$DIR")
  install -d "$work"/root/{,bin,usr,usr/local,usr/local/bin}
  install -d -m 1777 "$work/root/tmp"
  install /bin/busybox "$work/root/bin"
  for applet in $(/bin/busybox --list); do [[ $applet == busybox ]] || ln -s busybox "$work/root/bin/$applet"; done
  (($# == 0)) || install "$@" "$work/root/usr/local/bin"
  { ldd /bin/busybox "$@" 2>/dev/null || true; } | { grep -oP '\s\K/\S+(?= \()' || true; } | sort -u |
    xargs -r cp -L --parents -t "$work/root"
  tar -C "$work/root" -cf "$work/layer.tar" .
  jq -n --argjson entrypoint "$entrypoint" --arg arch "$(dpkg --print-architecture)" \
    --arg layer "sha256:$(sha256sum <"$work/layer.tar" | cut -d' ' -f1)" \
    '{architecture: $arch, os: "linux", rootfs: {type: "layers", diff_ids: [$layer]},
      config: {Entrypoint: $entrypoint, Env: ["PATH=/usr/local/bin:/bin"]}}' >"$work/config.json"
  jq -n --arg name "$name" '[{Config: "config.json", RepoTags: [$name], Layers: ["layer.tar"]}]' >"$work/manifest.json"
  tar -C "$work" -cf "$archive" manifest.json config.json layer.tar
  rm -r "$work"
}

load_image() {
  local n
  for n in $(running_nodes); do
    enter "node-$n" --mount ctr -n k8s.io images import - <"$1" >/dev/null
  done
}

# make_image NAME [BINARY...]: the first binary, if there is one, is the entry point.
make_image() {
  local entrypoint=null archive=$DIR/image-$$.tar
  (($# == 1)) || entrypoint=$(jq -n --arg path "/usr/local/bin/${2##*/}" '[$path]')
  pack_image "$archive" "$1" "$entrypoint" "${@:2}"
  load_image "$archive"
  rm "$archive"
}
