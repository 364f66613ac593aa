# shellcheck shell=bash
# lab: run rxe siw
# The lab itself: rdma-core's rping talks to itself, over IPv4 and IPv6.

for address in "$VERBATIM_LAB_ADDR" "$VERBATIM_LAB_ADDR6"; do
    rping -s -a "$address" -p 7174 -C 10 -V &
    lab-listening 7174
    pings=$(rping -c -a "$address" -p 7174 -C 10 -V -v | grep -c '^ping data')
    wait $!
    echo "$pings pings to $address"
    ((pings == 10))
done
