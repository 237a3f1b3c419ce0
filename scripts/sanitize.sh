#!/usr/bin/env bash
# Runs the kernels' tests under AddressSanitizer. It needs Linux, g++ and the .venv of run_tests.sh.
set -euo pipefail
cd "$(dirname "$0")/.."
folder=$(mktemp -d)
trap 'rm -r "$folder"' EXIT
printf '#!/bin/sh\nexec env -u LD_PRELOAD g++ -fsanitize=address -g "$@"\n' >"$folder/g++"
chmod +x "$folder/g++"
# Python never frees everything. With the C++ library loaded first, the sanitizer can follow torch's exceptions.
CXX=$folder/g++ ASAN_OPTIONS=detect_leaks=0 \
    LD_PRELOAD="$(g++ -print-file-name=libasan.so) $(g++ -print-file-name=libstdc++.so)" \
    .venv/bin/python -m pytest --capture=sys tests/ut/test_kernels*.py "$@"
