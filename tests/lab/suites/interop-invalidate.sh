# shellcheck shell=bash
# lab: run rxe siw
# A peer on plain verbs invalidates our key, and has its own invalidated.

"$VERBATIM_BIN/tests/verbs" --ignored --test-threads 1 --nocapture raw::plain_peer:: |
    tee /dev/stderr | grep -c 'test result: ok. 2 passed' >/dev/null
