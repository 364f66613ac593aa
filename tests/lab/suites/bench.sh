# shellcheck shell=bash
# lab: run rxe siw
# Each test of `verbatim bench`, briefly. Nothing is judged by its speed.

address=$VERBATIM_LAB_ADDR:7480
"$VERBATIM_BIN/verbatim" serve "$address" &
lab-listening 7480
bench() { "$VERBATIM_BIN/verbatim" bench "$address" --timeout 60 "$@"; }
for kind in --raw --busy; do
    bench "$kind" --test latency --count 10
    bench "$kind" --test rate --count 600
    bench "$kind" --test bandwidth --count 2
    bench "$kind" --test connect --count 3
done
bench --raw --test bandwidth --read --count 2
kill $!
wait $!
