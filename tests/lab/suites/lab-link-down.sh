# shellcheck shell=bash
# lab: pair rxe
# The lab itself: packets that are stuck in a card do not outlive their queue pair (see guest/init).

# Four queue pairs overfill the wire, and never give up by themselves.
flood=(ib_write_bw -F -x 1 -q 4 -u 24 --run_infinitely -p 7175)
counter=/sys/class/net/$VERBATIM_LAB_LINK/statistics/rx_packets

if [[ $VERBATIM_LAB_ROLE == a ]]; then
    enough=$(($(<"$counter") + 200))
    "${flood[@]}" &>/dev/null &
    lab-wait 60 sh -c 'ss -Hltn sport = 7175 | grep -q .'
    lab-barrier listening
    while read -r count <"$counter" && ((count < enough)); do kill -0 $!; done
    # Once this card takes no more, the other one fills up.
    ip link set "$VERBATIM_LAB_LINK" down
    lab-barrier deaf
else
    lab-barrier listening
    "${flood[@]}" "$VERBATIM_LAB_PEER" &>/dev/null &
    lab-barrier deaf
    sleep 1
    ip link set "$VERBATIM_LAB_LINK" down
fi
kill -KILL $! 2>/dev/null || true
wait
lab-barrier destroyed
if dmesg | grep __rxe_cleanup; then exit 1; fi
