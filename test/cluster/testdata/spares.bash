# Nodes that are replaced or left out.
# shellcheck shell=bash disable=SC2016,SC2154

test_spares_replace_bad_and_unreachable_hosts() {
	run 0 gorun --rsh "$RSH" -H a,down:2,b,c,d --spares 3 --health-check '[ $HOSTNAME != b ] || { echo no GPU; exit 1; }' \
		sh -c 'echo $RANK $HOSTNAME'
	lines out '0 a' '1 c' '2 c'
	says err 'No route to host'
	says err 'host c takes the place of host b; spares left: 1'
	says err '^  \| no GPU$'
	lines logins {a,down,b,c}' /bin/sh'
}

test_too_few_spares() {
	run 125 gorun --rsh "$RSH" -H a,b,c --spares 1 --health-check false touch ran
	says err 'it also failed on b$'
	[[ ! -e ran ]]
	run 2 gorun --rsh "$RSH" -H a,b --spares 2 true
	says err 'leaves no host for the ranks'
}

test_coordinator_outlasts_its_own_bad_node() {
	run 0 env HOSTNAME=here gorun --rsh "$RSH" -H localhost,a,b --spares 1 --health-check '[ $HOSTNAME != here ]' \
		sh -c 'echo $RANK $HOSTNAME'
	lines out '0 b' '1 a'
}

test_slurm_spare_replaces_a_lost_node() {
	start job salloc --quiet --nodelist 'n[1-3]' --nodes 3 gorun --spares 1 --max-restarts 1 \
		sh -c "echo \$GORUN_JOB_ID >id; [ \$TORCHELASTIC_RESTART_COUNT = 1 ] && $WHO; $PARK"
	await written pid.0 pid.1
	kill_node 1
	kill "$(<pid.child1)" 2>/dev/null || true
	await lines_written 2
	lines out.job '0/2 n1' '1/2 n3'
	run 0 on n3 gorun status "$(<id)"
	says out '^0 .* n2 +host n2 was lost'
	run 0 on n3 gorun restart "$(<id)"
	await lines_written 4
	run 0 on n1 gorun stop "$(<id)"
	ends job 143
}

test_slurm_spare_replaces_a_node_whose_agent_fails() {
	local node copy=$BED/local/not-on-n2/gorun
	for node in n1 n3; do on $node install -D "$(command -v gorun)" "$copy"; done
	run 0 salloc --quiet --nodelist 'n[1-3]' --nodes 3 on n1 "$copy" --spares 1 sh -c "$WHO"
	lines out '0/2 n1' '1/2 n3'
	says err 'no agent started on host n2'
}

lines_written() { (($(wc -l <out.job) == $1)); }

test_elastic_job_leaves_a_bad_node_out() {
	local job=(gorun --nnodes 1:2 --rdzv-backend c10d --rdzv-endpoint "n1:$PORT" --no-python
		--health-check '[ $(hostname) != n2 ]' hostname)
	start a on n1 "${job[@]}"
	start b on n2 "${job[@]}"
	ends a 0
	ends b 125
	lines out.a n1
	says err.b 'the health check on host n2 exited with status 1'
}
