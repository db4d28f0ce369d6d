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
  for cargo in "$(command -v cargo)" "${CARGO_HOME:-$HOME/.cargo}/bin/cargo" /usr/bin/cargo; do
    version=$("$cargo" --version 2>/dev/null | cut -d ' ' -f 2) || continue
    if printf '%s\n' "$needed" "$version" | sort --version-sort --check=quiet; then
      echo "$cargo"
      return
    fi
  done
  return 1
}
