# Jobs whose number of nodes changes.
# shellcheck shell=bash disable=SC2016,SC2154

# join NAME NODE MIN:MAX [FLAG...] starts a gorun. Its ranks talk, log what they see, and wait for the file done.
join() {
	start "$1" on "$2" gorun --nnodes "$3" --nproc-per-node 2 --rdzv-backend c10d --rdzv-endpoint "n1:$PORT" \
		--rdzv-conf last_call_timeout=0 "${@:4}" --no-python sh -ec '
		echo $$ >pid.$(hostname).$LOCAL_RANK
		echo "$(gorun allreduce sum 1) ranks, $TORCHELASTIC_RESTART_COUNT restarts" >seen.$RANK
		until [ -e done ]; do sleep .1; done'
}

# formed RANKS RESTARTS waits until all ranks of such an attempt have talked.
formed() {
	local rank
	for ((rank = 0; rank < $1; rank++)); do await grep -qx "$1 ranks, $2 restarts" "seen.$rank"; done
}

test_grow_shrink_and_grow() {
	join a n1 1:3 --max-restarts 1
	formed 2 0
	join b n2 1:3 --max-restarts 1
	join c n3 1:3 --max-restarts 1
	formed 6 0
	kill -KILL "${pid_of[b]}"
	formed 4 1
	gone pid.n2.*
	join b n2 1:3 --max-restarts 1
	formed 6 1
	touch "done"
	for name in a b c; do ends $name 0; done
}

test_preempted_node_leaves() {
	join a n1 1:2 --max-restarts 1
	join b n2 1:2 --max-restarts 1
	formed 4 0
	kill -TERM "${pid_of[b]}"
	ends b 143
	formed 2 1
	touch "done"
	ends a 0
}

test_spare_replaces_a_cut_off_node() {
	join a n1 2:2 --max-restarts 1 --node-timeout 3 --report report.json
	join b n6 2:2 --max-restarts 1
	formed 4 0
	join c n2 2:2 --max-restarts 1
	join d n3 2:2 --max-restarts 1
	cable n6 cut
	formed 4 1
	touch "done"
	for name in a c d; do ends $name 0; done
	ends b 125
	says report.json '"failed_host": "n6"'
	says report.json '^  "lost_seconds": ([3-9]|[1-9][0-9])' # the silence counts
	says <(cat err.c err.d) 'without needing this spare'
}

test_bad_node_does_not_disturb_the_job() {
	join a n1 1:2
	formed 2 0
	local before
	before=$(cat pid.n1.*)
	for _ in 1 2; do
		join b n2 1:2 --health-check 'echo no GPU; false'
		ends b 125
		says err.b '^  \| no GPU$'
	done
	# shellcheck disable=SC2086
	kill -0 $before
	join b n2 1:2 --health-check true
	formed 4 0
	touch "done"
	for name in a b; do ends $name 0; done
}

test_too_few_nodes_end_the_job() {
	join a n1 2:3 --max-restarts 1 --rdzv-conf last_call_timeout=0,join_timeout=6
	join b n2 2:3 --max-restarts 1
	formed 4 0
	kill -KILL "${pid_of[b]}"
	ends a 124
	says err.a 'only 1 of'
}

test_losing_the_host_ends_the_job() {
	join a n1 1:2 --max-restarts 3
	join b n2 1:2 --max-restarts 3
	formed 4 0
	kill -KILL "${pid_of[a]}"
	ends b 125
	await gone pid.*
}
