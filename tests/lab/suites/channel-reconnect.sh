# shellcheck shell=bash
# lab: pair rxe siw
# The link goes down and up under load. Each fate that the sender reports must fit what arrived.

"$VERBATIM_BIN/tests/verbs" --ignored --nocapture --exact \
    channel_pair::a_link_that_goes_down_and_up_reconnects_and_every_fate_is_true
