# shellcheck shell=bash
# lab: run rxe siw
# Records both ends of a ping whose server is killed midway, and replays them.
# tests/record-fixtures keeps the files.

verbatim=$VERBATIM_BIN/verbatim
address=$VERBATIM_LAB_ADDR:7495
folder=$(mktemp -d)
traces=$folder/$VERBATIM_LAB_PROVIDER

"$verbatim" serve "$address" --record "$traces-serve.jsonl" &
server=$!
lab-listening 7495
"$verbatim" ping "$address" --count 100000000 --timeout 60 --record "$traces-ping.jsonl" &
client=$!

# Only shell built-ins, since starting a program takes as long as many echoes.
seen=0
until [[ -s $traces-serve.jsonl ]]; do sleep 0.1; done
while ((seen < 5)); do
    if IFS= read -r line && [[ $line == *'"Received"'* ]]; then seen=$((seen + 1)); fi
    kill -0 "$client"
done <"$traces-serve.jsonl"
kill -KILL "$server"

status=0
wait "$client" || status=$?
((status == 1))
"$verbatim" replay "$traces-ping.jsonl" | tee "$folder/timeline"
grep -q 'Ended: ' "$folder/timeline"
"$verbatim" replay "$traces-serve.jsonl" | grep 'the trace is cut off'
cp "$traces"-*.jsonl "$VERBATIM_LAB_OUT"
