# shellcheck shell=bash
# lab: pair rxe siw
# ping crosses a wire, in each way of setting up, and again while 2% of packets are lost each way.
source "$VERBATIM_LAB_HOME/guest/command.sh"
setups=(cm)
[[ $VERBATIM_LAB_PROVIDER == siw ]] || setups+=(tcp)

for setup in "${setups[@]}"; do
    [[ $VERBATIM_LAB_ROLE == b ]] || start_server verbatim serve 0.0.0.0:7471 --setup "$setup"
    for loss in 0 2; do
        tc qdisc replace dev "$VERBATIM_LAB_LINK" root netem loss "$loss%"
        lab-barrier "start-$setup-$loss"
        if [[ $VERBATIM_LAB_ROLE == b ]]; then
            pings "$VERBATIM_LAB_PEER:7471" --setup "$setup" --count 100 --size 5000
        fi
        lab-barrier "end-$setup-$loss"
    done
    tc -s qdisc show dev "$VERBATIM_LAB_LINK" | grep -o 'dropped [0-9]*'
    lab-reset
    [[ $VERBATIM_LAB_ROLE == b ]] || stop_server TERM
done
