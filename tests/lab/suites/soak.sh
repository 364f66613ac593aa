# shellcheck shell=bash
# lab: run rxe siw
# One epoch of the soak, to keep it working. docs/performance.md has the long run.

"$VERBATIM_BIN/examples/soak" "$VERBATIM_LAB_ADDR" 1
