# Sourced from the repository's root by run.sh and run_tests.sh: makes .venv and installs what is missing.

# need_package WHAT_FOR PACKAGE...: installs Debian packages as root. Otherwise prints the command, and fails.
need_package() {
    local purpose=$1
    shift
    if [ "$(id -u)" = 0 ] && command -v apt-get >/dev/null; then
        echo "Installing $* $purpose." >&2
        apt-get update -qq >&2 && DEBIAN_FRONTEND=noninteractive apt-get install -y -qq "$@" >&2 && return
    fi
    echo "To install what is missing $purpose, run: sudo apt-get install $*" >&2
    return 1
}

# set_up EXTRAS: installs the project with these extras, such as "[dev]", unless nothing has changed since last time.
set_up() {
    local python=${PYTHON:-python3} stamp=".venv/installed$1"
    if ! "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
        echo "cellnet needs Python 3.11 or newer. Install it (sudo apt-get install python3), or name it in PYTHON." >&2
        exit 1
    fi
    # cellnet runs without these, but more slowly.
    command -v mpirun >/dev/null || need_package "for the fast all-reduce" openmpi-bin || true
    command -v "${CXX:-g++}" >/dev/null || need_package "for compiled steps" g++ || true
    "$python" -c 'import os, sysconfig; os.stat(sysconfig.get_path("include") + "/Python.h")' 2>/dev/null ||
        need_package "for compiled steps" python3-dev || true

    if ! .venv/bin/python -m pip --version >/dev/null 2>&1; then
        "$python" -c 'import ensurepip' 2>/dev/null || need_package "for a virtual environment" python3-venv
        "$python" -m venv .venv
    fi
    # An editable install points at this folder, so a moved checkout needs a new one.
    if [ "$(cat "$stamp" 2>/dev/null)" != "$(pwd -P; cat pyproject.toml)" ]; then
        echo "Installing cellnet and its packages into .venv." >&2
        .venv/bin/python -m pip install --quiet torch==2.13.0 --editable ".$1" >&2
        (pwd -P; cat pyproject.toml) >"$stamp"
    fi
}
