# shellcheck shell=bash
# lab: run siw
# The socket backend against siw: conformance in both roles, connects in a row, and a dead link.

VERBATIM_CONNECTS=50 "$VERBATIM_BIN/tests/tcp" --ignored --test-threads 1 lab:: |
    tee /dev/stderr | grep -c 'test result: ok. [1-9]' >/dev/null
