# shellcheck shell=bash
# lab: run rxe siw
# `verbatim ping` on both sides of each size at which a channel changes its way of sending.

source "$VERBATIM_LAB_HOME/guest/command.sh"
address=$VERBATIM_LAB_ADDR:7490
start_server verbatim serve "$address"

# Empty or not; what goes inline on siw and on rxe; in one packet; eagerly; in one read.
for threshold in 1 48 64 4064 16384 1048576; do
    for size in $((threshold - 1)) "$threshold" $((threshold + 1)); do
        pings "$address" --size "$size" --count 1
    done
done
pings "$address" --size $((16 << 20)) --count 1
stop_server TERM
