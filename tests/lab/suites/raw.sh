# shellcheck shell=bash
# lab: run rxe siw
# Raw connections: leaks, limits, fork, links that fail, and dead peers.

# A process for each group, since siw holds a connect to a dead peer for two minutes.
for group in host link dead_peers; do
    "$VERBATIM_BIN/tests/verbs" --include-ignored --test-threads 1 --nocapture "raw::$group::" |
        tee /dev/stderr | grep -c 'test result: ok. [1-9]' >/dev/null
done
