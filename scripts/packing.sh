# shellcheck shell=bash
# What scripts/bundle and scripts/deb share. Each sets $usage.

die() {
  echo "error: $*" >&2
  exit 1
}

bad_usage() {
  echo "${usage:?}" >&2
  exit 2
}

# Sets $stage to a folder that lasts as long as the script. What is put there is for every user.
make_stage() {
  umask 022
  stage=$(readlink -f "$(mktemp -d)")
  trap 'rm -rf "$stage"' EXIT
}

# install_build BUILD PREFIX [OPTION...]
install_build() {
  DESTDIR='' cmake --install "$1" --prefix "$2" "${@:3}" >/dev/null ||
    die "cannot install from $1; finish the build first"
}
