# shellcheck shell=bash
# lab: run rxe siw
# The suite that the mock passes too.

"$VERBATIM_BIN/examples/conformance" "$VERBATIM_LAB_ADDR"
