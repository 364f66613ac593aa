# shellcheck shell=bash
# lab: pair rxe siw
# The lab itself: rdma-core's rping crosses a wire that delays packets.

tc qdisc add dev "$VERBATIM_LAB_LINK" root netem delay 2ms
if [[ $VERBATIM_LAB_ROLE == a ]]; then
    rping -s -a "$VERBATIM_LAB_ADDR" -p 7174 -C 10 -V &
    lab-listening 7174
    lab-barrier listening
    wait $!
else
    lab-barrier listening
    pings=$(rping -c -a "$VERBATIM_LAB_PEER" -p 7174 -C 10 -V -v | grep -c '^ping data')
    echo "$pings pings to $VERBATIM_LAB_PEER"
    ((pings == 10))
fi
