# shellcheck shell=bash
# Sourced, in place of lib.sh, by the scripts that make, pin and repeat a release.
# shellcheck source=scripts/lib.sh
. "$(dirname "${BASH_SOURCE[0]}")/lib.sh"

GRAMINE_VERSION=1.9

# What a release is built from, as a pathspec. The rest never enters the clean
# root, so a change to it cannot change a release.
# shellcheck disable=SC2034 # The scripts use it.
SOURCES=(. ':!manifests/release.pin' ':!manifests/release.packages' ':!docs'
  ':(exclude,glob)**/*.md' ':(exclude,glob)tests/**/*.py')

# Usage: entries packages|ours|gramine|measurements [RECORD]
# Print one part of a record, or of what `describe` prints. The packages and the
# commit decide what is ours; that and Gramine decide the measurements.
entries() {
  local names
  case $1 in
    packages) names='debian/' ;;
    ours) names='(version|tool|package|shipped|bin|image|image-web|image-tls)/' ;;
    gramine) names='gramine/' ;;
    measurements) names='(manifest|mrenclave)(-web|-tls)? ' ;;
  esac
  # Where a Gramine came from changes nothing, if its files are the same.
  awk -v names="^$names" '$0 ~ names && $1 != "gramine/origin"' <"${2:-/dev/stdin}"
}

# Usage: value_of NAME [RECORD]
value_of() {
  sed -n "s|^$1 ||p" <"${2:-/dev/stdin}"
}

# Print a file like manifests/release.packages as a record's entries.
package_entries() {
  sed -n 's|^\([^#=]*\)=|debian/\1 |p' "$1"
}

# Stop unless a release can be made with the Gramine on PATH.
require_gramine() {
  local folder version
  local fix="Run \`make install-gramine\`, or put any Gramine $GRAMINE_VERSION with SGX support first on PATH."
  folder=$(gramine_folder)
  [ -n "$folder" ] || die "a release needs Gramine $GRAMINE_VERSION, and gramine-direct is not on PATH." "$fix"
  version=$(gramine-direct --version)
  [[ $version == "Gramine $GRAMINE_VERSION "* ]] ||
    die "a release needs Gramine $GRAMINE_VERSION, but the one on PATH is $version." \
      "The manifests are written for that version alone. Install it, and put it first on PATH."
  [[ -e $folder/sgx/libpal.so && -e $folder/runtime/glibc/libc.so.6 ]] ||
    die "the Gramine in $folder was built without SGX support, or without its glibc." "$fix"
}

# Usage: explain_origin ORIGIN
# Say whether others can get a Gramine, given its entry gramine/origin.
explain_origin() {
  local kind package version
  read -r kind package version <<<"$1"
  case $kind in
    package)
      echo "The release's Gramine is the package $package $version, from an apt source."
      return
      ;;
    local-package) echo "The release's Gramine is a package, $package $version, that no apt source listed." ;;
    changed-package) echo "The release's Gramine is the package $package $version, with files changed." ;;
    *) echo "The release's Gramine is hand-built." ;;
  esac
  echo "AN OUTSIDER CANNOT OBTAIN IT, and so cannot reproduce the measurements."
}
