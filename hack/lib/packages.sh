# shellcheck shell=bash
# Installs programs from Debian and conda-forge. Each function returns at once when nothing is missing.

export LOCKSTILE_TOOLS=${LOCKSTILE_TOOLS:-${XDG_CACHE_HOME:-$HOME/.cache}/lockstile}
PATH=$LOCKSTILE_TOOLS/bin:$PATH

# debian PACKAGE...
debian() {
  local package missing=()
  for package; do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  command -v apt-get >/dev/null || die "this needs Debian or Ubuntu, for the packages: ${missing[*]}"
  echo "Installing from Debian: ${missing[*]}" >&2
  as_root apt-get update -qq >&2
  # --no-remove: Debian's containerd would otherwise displace Docker's.
  as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq -o DPkg::Lock::Timeout=300 \
    --no-install-recommends --no-remove "${missing[@]}" >/dev/null
}

# forge "PROGRAM..." PACKAGE...: gives the packages an environment of their own, and puts only the
# named programs on the PATH, so that their dependencies shadow nothing. PROGRAM:ALIAS renames one.
forge() {
  local programs=$1 prefix installer program
  shift
  prefix=$LOCKSTILE_TOOLS/forge/$(printf %s "$*" | tr -c 'a-z0-9.-' _)
  if [[ ! -e $prefix/.complete ]]; then
    installer=$(command -v micromamba || command -v mamba || command -v conda) ||
      die "this needs micromamba, mamba or conda, to install from conda-forge: $*
Get one with 'brew install micromamba', or see https://mamba.readthedocs.io/en/latest/installation/micromamba-installation.html"
    echo "Installing from conda-forge: $*" >&2
    rm -rf "$prefix"
    "$installer" create -y -q -p "$prefix" --override-channels -c conda-forge "$@" >&2
    touch "$prefix/.complete"
  fi
  for program in $programs; do expose "$prefix/bin/${program%:*}" "${program#*:}"; done
}

# unpacked PACKAGE PROGRAM...: takes programs out of a Debian package, without installing its service.
unpacked() {
  local directory=$LOCKSTILE_TOOLS/debian/$1 program
  if [[ ! -e $directory/.complete ]]; then
    echo "Unpacking from Debian: $1" >&2
    rm -rf "$directory"
    mkdir -p "$directory"
    as_root apt-get update -qq >&2
    (cd "$directory" && apt-get download -qq -o APT::Sandbox::User=root "$1" && dpkg-deb -x ./*.deb . && rm ./*.deb)
    touch "$directory/.complete"
  fi
  for program in "${@:2}"; do expose "$directory/usr/bin/$program" "$program"; done
}

expose() {
  [[ -x $1 ]] || die "$1 was not installed"
  mkdir -p "$LOCKSTILE_TOOLS/bin"
  [[ $LOCKSTILE_TOOLS/bin/$2 -ef $1 ]] || ln -sf "$1" "$LOCKSTILE_TOOLS/bin/$2"
}
