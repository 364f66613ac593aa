# shellcheck shell=bash
# lab: run rxe siw
# The async API: tags, dropped futures, and a codec and hyper over the stream.

"$VERBATIM_BIN/tests/verbs" --ignored --test-threads 1 futures::
