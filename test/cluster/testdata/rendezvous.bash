# One gorun a node, each started by something else.
# shellcheck shell=bash disable=SC2016,SC2154
# ${STATIC[@]/#2/3} makes it a job of three nodes.
STATIC=(gorun --nnodes 2 --master-addr n1 --master-port "$PORT" --no-python)
C10D=(gorun --nnodes 2 --rdzv-backend c10d --rdzv-endpoint "n1:$PORT" --no-python)

listening() { [[ $(on "$1" ss --no-header -ltn "sport = :$PORT") ]]; }

test_each_node_runs_its_own_command() {
	start b on n2 "${STATIC[@]}" --node-rank 1 --nproc-per-node 1 sh -c "$WHO second"
	sleep 0.5 # so that the first node comes last
	start a on n1 "${STATIC[@]}" --node-rank 0 --nproc-per-node 2 sh -c "$WHO"' $MASTER_PORT'
	ends a 0
	ends b 0
	lines out.a {0,1}"/3 n1 $PORT"
	lines out.b '2/3 n2 second'
	lines err.a
	lines err.b
}

test_torchs_store_listens_on_the_jobs_address_alone() {
	local ports='[ $RANK != 0 ] || ss --no-header -ltn "sport = :$MASTER_PORT" | awk "{ print \$4 }"'
	start a on n1 "${STATIC[@]}" --node-rank 0 sh -c "$ports"
	run 0 on n2 "${STATIC[@]}" --node-rank 1 true
	ends a 0
	lines out.a {10.61.0.1,127.0.0.1}":$PORT"
	run 0 on n1 gorun --nproc-per-node 1 --master-port "$PORT" sh -c "$ports"
	lines out "127.0.0.1:$PORT"
}

test_torchs_store_answers_the_jobs_nodes_alone() {
	# The request counts the keys, and its answer has 8 bytes.
	local count='exec 3<>/dev/tcp/n1/$PORT; printf "\6" >&3; head -c 8 <&3 | wc -c'
	local rank=(bash -c 'echo >up.$RANK; until [ -e asked ]; do sleep 0.1; done; '"$count")
	start a on n1 "${STATIC[@]}" --node-rank 0 "${rank[@]}"
	start b on n2 "${STATIC[@]}" --node-rank 1 "${rank[@]}"
	await written up.0 up.1
	run 0 on n3 bash -c "$count"
	lines out 0
	touch asked
	ends a 0
	ends b 0
	lines <(cat out.a out.b) 8 8
	says err.a 'store refused a caller at 10.61.0.3'
}

test_node_ranks_decide_the_order() {
	for node in n1:2 n2:0 n3:1; do
		start "$node" on "${node%:*}" env PET_NNODES=3 PET_NODE_RANK="${node#*:}" PET_MASTER_ADDR=n2 PET_MASTER_PORT="$PORT" \
			gorun --no-python printenv GROUP_RANK
	done
	for node in n1:2 n2:0 n3:1; do
		ends "$node" 0
		lines "out.$node" "${node#*:}"
	done
}

test_every_node_returns_the_jobs_code() {
	start a on n1 "${C10D[@]}" sleep 300
	start b on n2 "${C10D[@]}" sh -c 'exit 9'
	ends a 9
	ends b 9
	says err.a 'rank 1 .*n2.*status 9'
	says err.b 'rank 1 .*n2.*status 9'
}

test_jobs_in_a_row_on_one_port() {
	for node in n1 n2; do
		start $node on $node bash -ec 'for i in {1..5}; do "$@" --rdzv-id $i gorun allreduce sum $i; done' _ "${C10D[@]}"
	done
	for node in n1 n2; do
		ends $node 0
		lines out.$node 2 4 6 8 10
	done
}

test_two_nodes_on_one_machine() {
	for name in a b; do start $name on n1 "${C10D[@]}" printenv RANK; done
	ends a 0
	ends b 0
	lines <(cat out.a out.b) 0 1
}

# The variables, host names and /etc/hosts are those that Kubernetes gives the pods of an Indexed Job.
test_indexed_job() {
	for index in 1 0; do
		printf '10.61.0.%d train-%d.peers.ns.svc.cluster.local\n' 1 0 2 1 >hosts
		start $index on n$((index + 1)) unshare --uts --mount sh -c 'hostname train-$0; mount --bind hosts /etc/hosts; exec "$@"' $index \
			env JOB_COMPLETION_INDEX=$index GORUN_TOKEN=secret gorun --nnodes 2 --master-port "$PORT" --no-python sh -c "$WHO \${GORUN_TOKEN:-}"
	done
	for index in 0 1; do
		ends $index 0
		lines out.$index "$index/2 train-$index"
	done
}

test_strays_and_strangers_are_dropped() {
	export GORUN_TOKEN=right
	start a on n1 "${C10D[@]}" sh -c "$WHO"
	await listening n1
	exec 3<>"/dev/tcp/n1/$PORT" 4<>"/dev/tcp/n1/$PORT"
	printf 'GET / HTTP/1.0\r\n\r\n' >&4
	start token on n3 env GORUN_TOKEN=wrong "${C10D[@]}" true
	start none on n3 env -u GORUN_TOKEN HOME="$PWD" "${C10D[@]}" true
	start id on n3 "${C10D[@]}" --rdzv-id other true
	start size on n3 "${C10D[@]/#2/3}" true
	for name in token none id size; do ends $name 2; done
	says err.token 'GORUN_TOKEN differs'
	says err.none 'gorun-token differs'
	says err.id 'rdzv-id'
	says err.size 'nnodes is 2'
	run 0 on n2 "${C10D[@]}" sh -c "$WHO"
	lines out '1/2 n2'
	ends a 0
}

# A shared home needs no set-up, and a user with another home is a stranger.
test_secret_is_required_by_default() {
	unset GORUN_TOKEN
	mkdir ours theirs
	export HOME=$PWD/ours
	start a on n1 "${C10D[@]/#2/3}" hostname
	start b on n2 "${C10D[@]/#2/3}" hostname
	run 2 on n3 env HOME="$PWD/theirs" "${C10D[@]/#2/3}" hostname
	says err 'theirs/.gorun-token differs.*GORUN_TOKEN'
	[[ $(grep -c 'refused a node at 10.61.0.3, whose secret differs.*GORUN_TOKEN' err.a) == 1 ]]
	run 0 on n3 env GORUN_TOKEN="$(<ours/.gorun-token)"$'\r\n' "${C10D[@]/#2/3}" hostname
	ends a 0
	ends b 0
	lines <(cat out.a out.b out) n1 n2 n3
	lines <(stat -c %a ours/.gorun-token) 600
}

test_secrets_that_differ_in_a_step_are_named() {
	unset GORUN_TOKEN
	mkdir n1 n2
	start job srun --quiet --overlap --nodelist 'n[1-2]' --nodes 2 sh -c 'HOME=$PWD/$(hostname) exec gorun touch started'
	await grep -q 'n2/.gorun-token differs' err.job
	says err.job 'refused a node.*n1/.gorun-token'
	kill -TERM "${pid_of[job]}"
	wait "${pid_of[job]}" || true
	[[ ! -e started ]]
}

test_missing_and_repeated_nodes_are_named() {
	local three=("${STATIC[@]/#2/3}" --rdzv-conf join_timeout=8)
	start a on n1 "${three[@]}" --node-rank 0 true
	start b on n2 "${three[@]}" --node-rank 1 true
	start c on n3 "${three[@]}" --node-rank 1 true
	ends a 124
	wait "${pid_of[b]}" "${pid_of[c]}" || true
	cat err.b err.c >err
	says err.a 'missing: node 2'
	says err 'missing: node 2'
	says err 'is already node 1'
}

test_absent_first_node_is_named() {
	for limit in '--timeout=1' '--rdzv-conf=join_timeout=1'; do
		run 124 on n2 "${STATIC[@]}" --node-rank 1 "$limit" true
		says err "n1:$PORT"
	done
}

test_busy_port_is_named() {
	start a on n1 "${STATIC[@]}" --node-rank 0 true
	await listening n1
	run 125 on n1 "${STATIC[@]}" --node-rank 0 true
	says err "port $PORT"
	kill -INT "${pid_of[a]}"
	ends a 130
}

test_replaced_node_resumes_the_job() {
	local job=("${STATIC[@]}" --max-restarts 1 sh -c "[ -e replaced ] && exec hostname; $PARK")
	start a on n1 env PET_NODE_RANK=0 "${job[@]}"
	start b on n2 env PET_NODE_RANK=1 "${job[@]}"
	await written pid.0 pid.1
	touch replaced
	kill -KILL "${pid_of[b]}"
	run 0 on n3 env PET_NODE_RANK=1 "${job[@]}"
	lines out n3
	ends a 0
	gone pid.*
}

test_link_cut() {
	start a on n1 "${C10D[@]}" --node-timeout 3 sh -c "$PARK"
	start b on n5 "${C10D[@]}" sh -c "$PARK"
	await written pid.0 pid.1
	cut_off n5 err.a
	ends a 125
	ends b 125
	gone pid.*
}
