# shellcheck shell=bash
# lab: run rxe siw
# The verbs backend alone, with no engine above it.

"$VERBATIM_BIN/tests/device" --include-ignored --test-threads 1
