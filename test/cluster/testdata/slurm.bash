# Jobs under real Slurm.
# shellcheck shell=bash disable=SC2016,SC2154
SRUN=(srun --quiet --nodelist 'n[1-2]' --nodes 2)

# submit [OPTION...] SCRIPT submits to two nodes, and sets $id.
submit() { id=$(sbatch --parsable --nodelist 'n[1-2]' --nodes 2 --output out.job --error err.job "$@"); }

# job_ends STATUS waits for job $id, and checks its script's status.
job_ends() {
	await sh -c '[ -z "$(squeue --noheader --jobs $0)" ]' "$id"
	scontrol show job "$id" >out.scontrol
	says out.scontrol "ExitCode=$1:"
}

test_allocation_is_spanned() {
	run 0 "${SALLOC[@]}" gorun -np 4 sh -c "$WHO"' $SLURM_PROCID $SLURM_LOCALID $SLURM_NTASKS $SLURM_NODEID $MASTER_ADDR'
	lines out {'0/4 n1 0 0 4 0','1/4 n1 1 1 4 0','2/4 n2 2 0 4 1','3/4 n2 3 1 4 1'}' 10.61.0.1'
	lines err
}

test_sbatch_tasks_are_slots() {
	submit --ntasks-per-node 2 --cpus-per-task 2 --wrap "SLURM_EXPORT_ENV=NONE gorun sh -c '$WHO \$MASTER_ADDR'"
	job_ends 0
	lines out.job {'0/4 n1','1/4 n1','2/4 n2','3/4 n2'}' 10.61.0.1'
	lines err.job
}

test_hosts_within_the_allocation_use_srun() {
	run 0 env SSH_CONNECTION=login "${SALLOC[@]}" gorun -H n2:2 sh -c "$WHO"' ${SSH_CONNECTION:-srun}'
	lines out {0,1}'/2 n2 srun'
}

test_srun_gorun_is_one_job() {
	run 0 "${SRUN[@]}" --ntasks-per-node 1 gorun -np 4 sh -c "$WHO"' $SLURM_PROCID $(gorun allreduce sum $RANK)'
	lines out {'0/4 n1 0','1/4 n1 1','2/4 n2 2','3/4 n2 3'}' 6'
	lines err
	run 5 "${SRUN[@]}" gorun -np 2 sh -c 'exit $((RANK * 5))'
}

test_several_tasks_a_node_are_refused() {
	run 2 "${SRUN[@]}" --ntasks-per-node 2 gorun touch started
	says err 'ntasks-per-node=1'
	[[ ! -e started ]]
}

test_torchrun_style() {
	run 0 "${SALLOC[@]}" gorun --nproc-per-node 2 --no-python sh -c "$WHO"
	lines out {0,1}'/2 login'
	run 0 "${SRUN[@]}" gorun --nnodes 2 --nproc-per-node 1 --master-port "$PORT" --no-python sh -c "$WHO"
	lines out '0/2 n1' '1/2 n2'
	run 0 "${SRUN[@]}" gorun --nnodes 2 --rdzv-backend c10d --rdzv-id 7 --rdzv-endpoint "n2:$PORT" --no-python sh -c "$WHO"
	lines out '0/2 n2' '1/2 n1'
}

test_gorun_in_a_rank_stays_on_its_node() {
	run 0 "${SALLOC[@]}" gorun -np 2 gorun -np 2 sh -c "$WHO"
	lines out {0,1}'/2 n'{1,2}
}

test_extra_srun_arguments() {
	printf '#!/bin/sh\ntouch "prolog ran on $SLURMD_NODENAME"\n' >'my prolog'
	chmod +x 'my prolog'
	run 0 "${SALLOC[@]}" gorun --srun-args "--task-prolog '$PWD/my prolog'" true
	[[ -e 'prolog ran on n1' && -e 'prolog ran on n2' ]]
	run 125 "${SALLOC[@]}" gorun --srun-args=--no-such-option true
	says err 'no-such-option'
}

test_node_without_gorun_is_named() {
	on n1 install -D "$(command -v gorun)" "$BED/local/only-n1/gorun"
	run 125 "${SALLOC[@]}" on n1 "$BED/local/only-n1/gorun" true
	says err 'no agent started on host n2'
}

test_input_reaches_its_rank() {
	run 0 "${SALLOC[@]}" gorun -np 2 --stdin 1 sh -c 'sed s/^/$RANK/' <<<hello
	lines out 1hello
}

# The rank notes a warning and goes on, and takes its time over SIGTERM.
signals_reach_the_ranks() {
	cat >rank <<-'END'
		trap 'echo >warned.$RANK' USR1
		trap 'trap "" TERM; sleep 2; echo >saved.$RANK; exit' TERM
		echo $$ >pid.$RANK
		while :; do sleep .1; done
	END
	submit --wrap "$* -np 2 bash rank"
	await written pid.0 pid.1
	scancel --signal USR1 "$id"
	await written warned.0 warned.1
	scancel "$id"
	await gone pid.*
	written saved.0 saved.1 || fail "the ranks had no time to save"
}

test_scancel() { signals_reach_the_ranks gorun; }
test_scancel_of_srun_gorun() { signals_reach_the_ranks srun gorun; }

test_node_killed_and_restarted() {
	start job "${SALLOC[@]}" gorun -np 2 --max-restarts 1 sh -c "[ \$TORCHELASTIC_RESTART_COUNT = 1 ] && exec hostname; $PARK"
	await written pid.0 pid.1
	kill_node 1
	ends job 0
	says err.job '^gorun.*n2'
	lines out.job n1 n2
	kill "$(<pid.child1)" 2>/dev/null || true
}

test_link_cut() {
	start job salloc --quiet --nodelist n1,n7 --nodes 2 gorun -np 2 sh -c "$PARK"
	await written pid.0 pid.1
	cut_off n7 err.job
	await gone pid.* agent.*
	cable n7 mend # for Slurm to end the job
	ends job 125
}

test_launcher_killed() {
	start job "${SALLOC[@]}" sh -c 'gorun -np 2 sh -c "$0" & echo $! >launcher; until [ -e over ]; do sleep .1; done' "$PARK"
	await written pid.0 pid.1 launcher
	kill -KILL "$(<launcher)"
	await gone pid.* agent.*
	touch over
	ends job 0
}

test_interactive_shell_spans_the_allocation() {
	need script
	# srun starts the shell on each node, so each needs a file of its own.
	run 0 script --quiet --return --command "srun --quiet --nodelist n[1-2] --nodes 2 --pty sh -c 'gorun -np 2 hostname >hosts.\$SLURM_PROCID </dev/null'" /dev/null
	lines hosts.0 n1 n2
	lines hosts.1 n1 n2
}

test_secret_is_in_no_argument_or_variable() {
	start job "${SALLOC[@]}" gorun -np 2 sh -c "$PARK"
	await written pid.0 pid.1
	local task
	task=$(parent_of "$(<agent.1)")
	[[ $(tr '\0' ' ' <"/proc/$task/cmdline") == *'/gorun agent dial ' ]]
	diff <(grep -z ^GORUN_ "/proc/$task/environ" | sort -z) <(env -0 | grep -z ^GORUN_ | sort -z)
	kill -TERM "$(<pid.0)"
	ends job 143
}

test_two_jobs_side_by_side() {
	local meet='touch $0.$RANK; until [ -e a.0 ] && [ -e b.0 ] && [ -e c.0 ] && [ -e d.0 ]; do sleep .1; done; gorun allreduce sum $1'
	start ab "${SALLOC[@]}" sh -c 'gorun -np 2 sh -c "$0" a 1 & gorun -np 2 sh -c "$0" b 2 && wait $!' "$meet"
	start c "${SRUN[@]}" gorun -np 2 sh -c "$meet" c 3
	start d "${SRUN[@]}" gorun -np 2 sh -c "$meet" d 4
	for name in ab c d; do ends $name 0; done
	lines out.ab 2 2 4 4
	lines out.c 6 6
	lines out.d 8 8
}

test_example_script() {
	submit --gpus-per-node 0 --ntasks-per-node 2 --cpus-per-task 1 "$ROOT/examples/train.sbatch" sh -c "$WHO"
	job_ends 0
	lines out.job '0/4 n1' '1/4 n1' '2/4 n2' '3/4 n2'
}
