# shellcheck shell=bash
# lab: run siw
# The socket backend against siw: conformance in both roles, connects in a row, and a dead link.
"$VERBATIM_BIN/tests/tcp" --ignored --test-threads 1 | tee "$VERBATIM_LAB_OUT/tcp-backend"
grep -q 'ok. 5 passed' "$VERBATIM_LAB_OUT/tcp-backend"
