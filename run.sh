#!/usr/bin/env bash
# Trains LeNet on scikit-learn's digits at two ranks. Arguments go to `cellnet train`.
set -euo pipefail
root=$(cd "$(dirname "$0")" && pwd)
(
    cd "$root"
    source scripts/setup.sh
    set_up ""
)
exec "$root/.venv/bin/python" -m cellnet train -n 2 --out "$root/out" "$@"
