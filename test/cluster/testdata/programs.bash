# Real programs across nodes, with uneven numbers of ranks.
# shellcheck shell=bash disable=SC2016,SC2154
SUITE=("$ROOT/build/opsuite" -rounds 3 -steps 30)

test_operations_over_ssh() {
	run 0 gorun -H n1:3,n2:1,n3:2 "${SUITE[@]}"
	says out '^ok'
	lines err
}

test_operations_under_slurm() {
	run 0 "${SALLOC[@]}" gorun -np 3 --interface fabric0 "${SUITE[@]}"
	says out '^ok'
}

test_operations_at_a_rendezvous() {
	local gorun=(gorun --nnodes 2 --master-addr n1 --master-port "$PORT" --no-python)
	start a on n1 "${gorun[@]}" --node-rank 0 --nproc-per-node 1 "${SUITE[@]}"
	start b on n2 "${gorun[@]}" --node-rank 1 --nproc-per-node 2 "${SUITE[@]}"
	ends a 0
	ends b 0
	says out.a '^ok'
}

test_ranks_in_a_container() {
	need bwrap
	cp "$ROOT/build/opsuite" "$ROOT/bin/gorun" .
	run 0 "${SALLOC[@]}" gorun -np 3 bwrap --dev-bind / / --tmpfs /tmp --tmpfs /dev/shm --unshare-pid --unshare-ipc --proc /proc \
		sh -ec '[ -z "$(ls -A /tmp)" ]; ./opsuite -rounds 1 -steps 10; ./gorun allreduce sum 1'
	says out '^ok'
	lines <(grep -v ^ok out) 3 3 3
}

test_agents_in_a_container() {
	need bwrap
	cp "$ROOT/build/opsuite" "$ROOT/bin/gorun" .
	# Words after srun's options become the start of its command.
	run 0 "${SALLOC[@]}" ./gorun -np 3 --srun-args "$(command -v bwrap) --dev-bind / / --tmpfs /tmp --unshare-pid --proc /proc" \
		sh -ec '[ ! -e "$0" ]; ./opsuite -rounds 1 -steps 10' "$(mktemp -p /tmp | tee marker)"
	rm "$(<marker)"
	says out '^ok'
}

test_shell_collectives() {
	run 0 gorun -H n1:2,n2:1 sh -ec 'gorun kv put k$RANK v$RANK; echo $(gorun kv get k2) $(echo r$RANK | gorun allgather) $(echo r$RANK | gorun bcast --root 2)'
	lines out 'v2 r0 r1 r2 r2'{,,}
}

test_rank_that_leaves_a_collective_is_blamed() {
	run 3 gorun -H n1:2,n2:1 sh -c '[ $RANK = 2 ] && { sleep 1; exit 3; }; exec "$@"' _ "${SUITE[@]}"
	says err 'rank 2 .*n2.*status 3'
}

test_node_killed_amid_collectives() {
	start job gorun -H n1:2,n2:1 sh -c 'echo $PPID >agent.$RANK; "$0" -rounds 1 -steps 1; echo $$ >pid.$RANK; exec "$0" -rounds 1000000' "${SUITE[0]}"
	await written pid.0 pid.1 pid.2
	sleep 0.5
	kill_node 2
	ends job 125
	says err.job 'host n2 was lost'
	gone pid.*
}

test_watchdog_names_a_remote_straggler() {
	run 124 gorun -H n1:1,n2:1 --collective-timeout 2 sh -c '[ $RANK = 1 ] && exec sleep 300; exec gorun barrier'
	says err 'rank 1'
}

test_gloo_under_slurm() {
	need_peer torch/bin/python
	run 0 "${SALLOC[@]}" gorun -np 3 "$peer" "$DATA/gloo.py"
	lines <(grep sum out) {0,1,2}' sum 3 restarts 0'
}

test_gloo_restarts_on_the_rendezvous_port() {
	need_peer torch/bin/python
	for rank in 0 1; do
		start $rank on n$((rank + 1)) env PYTHON_EXEC="$peer" gorun --nnodes 2 --node-rank $rank --master-addr n1 --master-port "$PORT" \
			--max-restarts 1 "$DATA/gloo.py" fail
	done
	for rank in 0 1; do
		ends $rank 0
		lines <(grep sum out.$rank) "$rank sum 1 restarts 1"
	done
}
