# shellcheck shell=bash
# lab: run rxe
# A thousand channels on one endpoint, and a flood.

"$VERBATIM_BIN/tests/verbs" --ignored --test-threads 1 scale::
