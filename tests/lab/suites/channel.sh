# shellcheck shell=bash
# lab: run rxe siw
# Messages, tags, the stream, remote memory and closing, between two endpoints of one guest.

"$VERBATIM_BIN/tests/verbs" --ignored --test-threads 1 channel::
