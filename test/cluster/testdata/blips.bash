# Links that fall silent or break, and come back.
# shellcheck shell=bash disable=SC2016,SC2154
STATIC=(gorun --nnodes 2 --master-addr n1 --master-port "$PORT" --no-python)

# A rank that prints numbered lines until the file enough exists. Rank 1 then fails, once rank 0 has finished.
COUNT='trap "echo >>got.$RANK" USR1; echo $PPID >agent.$RANK; echo $$ >pid.$RANK
	for ((n = 0; ; n += 500)); do [ -e enough ] && break; seq -f "$RANK %.0f" $((n + 1)) $((n + 500)); sleep .05; done
	echo $n >count.$RANK; [ $RANK = 0 ] && exit; until [ -s count.0 ]; do sleep .1; done; exit 7'

counted() { cmp <(grep "^$1 " "$2") <(seq -f "$1 %.0f" "$(<"count.$1")") || fail "rank $1's lines differ"; }

# reset_link NODE has the node's kernel reset the TCP connections of the gorun above rank 1.
reset_link() {
	local ends end
	ends=$(on "$1" ss --no-header -tnp state established | awk "/pid=$(gorun_of "$(<agent.1)"),/ { print \$3 }")
	for end in ${ends:?}; do on "$1" ss --kill -t src "$end" >/dev/null; done
}

kill_logins() { pkill -KILL --exact --parent "${pid_of[job]}" ssh; }

# rides_out NODE BREAK... breaks rank 1's link, then cuts it and signals the job. The ranks end during a second break.
rides_out() {
	await written pid.0 pid.1
	"${@:2}"
	sleep 1
	cable "$1" cut
	kill -USR1 "$(cat launcher 2>/dev/null || echo "${pid_of[job]}")"
	await grep -q "host $1 has gone quiet" err.job
	cable "$1" mend
	await grep -q "host $1 is back" err.job
	await written got.0 got.1
	"${@:2}"
	touch enough
	ends job 7
	says err.job "rank 1 .*$1.*status 7"
	lines <(cat got.0 got.1) '' ''
	[[ $(grep -c -e "$1 has gone quiet" -e "$1 is back" err.job) == 2 ]] || fail "want one note of each kind"
	counted 0 out.job
}

test_over_ssh() {
	start job gorun -H n1,n8 bash -c "$COUNT"
	rides_out n8 kill_logins
	counted 1 out.job
}

test_below_another_node() {
	start job gorun --fanout 1 -H n1,n18 bash -c "$COUNT"
	rides_out n18 reset_link n18
	counted 1 out.job
}

test_under_slurm() {
	start job salloc --quiet --nodelist n1,n9 --nodes 2 sh -c 'echo $$ >launcher; exec gorun -np 2 bash -c "$0"' "$COUNT"
	rides_out n9 reset_link n9
	counted 1 out.job
}

test_at_a_rendezvous() {
	start job on n1 "${STATIC[@]}" --node-rank 0 bash -c "$COUNT"
	start b on n10 "${STATIC[@]}" --node-rank 1 bash -c "$COUNT"
	rides_out n10 reset_link n10
	ends b 7
	counted 1 out.b
}

# The ranks first call each other during the cut. Then the job is interrupted during another.
test_collectives_and_interrupt() {
	start job gorun -H n1,n11 sh -c 'echo >up.$RANK; until [ -e go ]; do sleep .1; done
		"$0" -rounds 1 -steps 5 && eval "$1"' "$ROOT/build/opsuite" "$PARK"
	await written up.0 up.1
	for node in n1 n11; do # the agents' links stay
		on $node ip route add unreachable "10.61.0.$((12 - ${node#n}))"
		on $node ip route add unreachable "10.62.0.$((12 - ${node#n}))"
	done
	touch go
	sleep 2
	for node in n1 n11; do
		on $node ip route del unreachable "10.61.0.$((12 - ${node#n}))"
		on $node ip route del unreachable "10.62.0.$((12 - ${node#n}))"
	done
	await written pid.0 pid.1
	says out.job '^ok'
	cable n11 cut
	kill -INT "${pid_of[job]}"
	echo "${pid_of[job]}" >launcher
	await gone launcher
	ends job 130
	kill -KILL "$(gorun_of "$(<agent.1)")" # which would wait for the node time-out
	await gone pid.*
}

test_timeout_during_a_cut() {
	start a on n1 "${STATIC[@]}" --node-rank 0 --timeout 8 sh -c "$PARK"
	start b on n12 "${STATIC[@]}" --node-rank 1 --timeout 8 sh -c "$PARK"
	await written pid.0 pid.1
	cable n12 cut
	await gone pid.* agent.*
	ends a 124
	ends b 124
}

# Rank 0 fails during the cut, and the other ignores SIGTERM. The next attempt looks for it.
test_cut_off_ranks_end_before_the_next_attempt() {
	local job=(gorun --nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint "n1:$PORT" --max-restarts 1 --node-timeout 4 --no-python
		sh -c 'if [ $TORCHELASTIC_RESTART_COUNT = 1 ]; then ! kill -0 $(cat pid.1); exit; fi
			trap "" TERM; echo $$ >pid.$RANK; until [ $RANK = 0 -a -e fail ]; do sleep .1; done; exit 3')
	start a on n1 "${job[@]}"
	start b on n13 "${job[@]}"
	await written pid.0 pid.1
	cable n13 cut
	touch fail
	ends a 0
	says err.a '^gorun: host n13 was lost: no heartbeat for 4s$'
	ends b 125
}
