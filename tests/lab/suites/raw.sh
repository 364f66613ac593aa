# shellcheck shell=bash
# lab: run rxe siw
# Raw connections: leaks, limits, fork, signals, links that fail, and dead peers.

# A process for each group, since siw holds a connect to a dead peer for two minutes.
groups=(host process link dead_peers)
# librdmacm never asks ibacm about iWARP, whose ports have no GID for each address.
[[ $VERBATIM_LAB_PROVIDER == siw ]] || groups+=(daemon lost_address)
for group in "${groups[@]}"; do
    "$VERBATIM_BIN/tests/verbs" --include-ignored --test-threads 1 --nocapture "raw::$group::" |
        tee /dev/stderr | grep -c 'test result: ok. [1-9]' >/dev/null
done
