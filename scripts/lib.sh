# shellcheck shell=bash
# Sourced by the scripts in this folder.

set -euo pipefail
shopt -s inherit_errexit

SCRIPTS=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd -P)
ROOT=$(dirname "$SCRIPTS")
export SCRIPTS ROOT

say() {
  printf '%s\n' "$@" >&2
}

# Stop, with the cause as the first argument and the fix as the rest.
die() {
  say "error: $1" "${@:2}"
  exit 1
}

is_root() {
  [ "$(id -u)" = 0 ]
}

# Whether as_root works. sudo may ask for a password to find out.
can_be_root() {
  is_root || { command -v sudo >/dev/null && sudo true; }
}

as_root() {
  if is_root; then "$@"; else sudo "$@"; fi
}

sha256_of() {
  sha256sum <"$1" | cut -d ' ' -f 1
}

# Copy URI to FILE. apt's downloader knows the host's proxies, credentials and
# mirror lists, and every Debian machine has it.
fetch() {
  /usr/lib/apt/apt-helper -qq -o Acquire::Retries=1 -o Acquire::http::Timeout=20 \
    download-file "$1" "$2"
}

# Print the first cargo that is new enough for the workspace, or fail.
find_cargo() {
  local needed cargo version
  needed=$(sed -n 's/^rust-version = "\(.*\)"/\1/p' "$ROOT/Cargo.toml")
  for cargo in "$(command -v cargo)" "${CARGO_HOME:-${HOME:-}/.cargo}/bin/cargo" /usr/bin/cargo; do
    version=$("$cargo" --version 2>/dev/null | cut -d ' ' -f 2) || continue
    if printf '%s\n' "$needed" "$version" | sort --version-sort --check=quiet; then
      echo "$cargo"
      return
    fi
  done
  return 1
}

# Print the folder of Gramine's runtime files, or nothing if it is not on PATH.
gramine_folder() {
  local launcher folder
  launcher=$(command -v gramine-direct) || return 0
  folder=$(sed -n 's|^LIBPAL_PATH=\(.*\)/direct/libpal\.so$|\1|p' "$launcher")
  [ -e "$folder/libsysdb.so" ] || die "$launcher does not lead to Gramine's libsysdb.so." \
    "Install Gramine 1.9 again, or take it off PATH to build without it."
  echo "$folder"
}

# Fetch package lists into FOLDER, for use with `apt-get -c FOLDER/apt.conf`. The
# host's own lists may be stale or absent, and only root can renew them.
private_apt_lists() {
  mkdir -p "$1/lists/partial"
  cat >"$1/apt.conf" <<END
Dir::State::Lists "$1/lists";
Dir::State::status "/dev/null";
Dir::Cache "$1";
Acquire::Languages "none";
Acquire::IndexTargets::deb::DEP-11::DefaultEnabled "false";
#clear APT::Update;
END
  # Sources that have nothing to do with this project may fail.
  apt-get -c "$1/apt.conf" update >"$1/update.log" 2>&1 || true
}

# Like private_apt_lists, but narrowed to Debian's own archive for this host's
# release, which FOLDER/sources.list then names.
private_debian_lists() {
  private_apt_lists "$1"
  # shellcheck disable=SC2016 # These are apt's fields, not the shell's.
  apt-get -c "$1/apt.conf" indextargets --format '$(REPO_URI) $(RELEASE)' \
    'Origin: Debian' 'Created-By: Packages' 'Component: main' |
    grep -xFf <("$SCRIPTS/debian-mirrors") | sort -u | sed 's/.*/deb & main/' >"$1/sources.list" ||
    die "no Debian mirror among this host's apt sources answers." "$(tail "$1/update.log")" \
      "Mend the sources until \`apt-get update\` reaches one."
  printf 'Dir::Etc::%s "%s";\n' sourcelist "$1/sources.list" sourceparts - >>"$1/apt.conf"
}
