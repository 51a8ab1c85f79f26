# Sourced by the other scripts. Goes to the project's root, and makes or updates .venv there.
cd "$(dirname "${BASH_SOURCE[0]}")/.."

compiler=${CXX:-c++}
if ! command -v "${compiler%% *}" >/dev/null; then
  echo "opwright needs a C++ compiler. On Debian or Ubuntu: sudo apt install g++" >&2
  exit 1
fi
[ -x .venv/bin/pip ] || "${PYTHON:-python3}" -m venv .venv
export PATH="$PWD/.venv/bin:$PATH"

# install NAME PIP_ARGUMENTS...: runs pip unless it has already, for these requirements.
install() {
  local stamp=.venv/installed-$1 wanted
  wanted=$(cat pyproject.toml requirements-dev.txt | cksum)
  shift
  [ "$(cat "$stamp" 2>/dev/null)" = "$wanted" ] && return
  echo "Installing into .venv: $*" >&2
  pip install --quiet "$@" --editable .
  echo "$wanted" >"$stamp"
}
