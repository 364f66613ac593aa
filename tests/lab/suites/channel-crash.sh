# shellcheck shell=bash
# lab: pair rxe siw alone
# One guest loses power, and the other's channel ends by its keepalive.

"$VERBATIM_BIN/tests/verbs" --ignored --nocapture --exact \
    channel_pair::a_crashed_peer_is_given_up_within_the_keepalive_time
