#!/usr/bin/env bash
# Runs all tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")"
source scripts/setup.sh
set_up "[dev]"
[ -d /usr/share/datasets/fashion-mnist ] || need_package "for the Fashion-MNIST test" dataset-fashion-mnist || true
exec .venv/bin/python -m pytest "$@"
