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

# like_srun OPTIONS COMMAND ALLOCATOR... compares, in one allocation, the variables that srun's tasks get
# with those of the ranks of a gorun command. Left out are those that name the step or the process.
like_srun() {
	cat >tell <<-'END'
		env | grep ^SLURM | grep -Ev '^SLURM_(STEP_?ID|STEP_LAUNCHER_PORT|SRUN_COMM_PORT|TASK_PID)=' | sort >$1/$SLURM_PROCID
	END
	printf '#!/bin/sh\nsrun %s sh tell srun; %s sh tell gorun; echo >over\n' "$1" "$2" >job.sh
	chmod +x job.sh
	rm -rf srun gorun over
	mkdir srun gorun
	run 0 "${@:3}" ./job.sh
	await written over
	written srun/0 || fail "srun ran no task"
	diff -r srun gorun || fail "the variables differ from those of srun $1"
}

test_variables_in_sbatch() {
	local batch=(sbatch --output out.job --nodelist 'n[1-2]' --nodes 2 --ntasks-per-node 2 --job-name training)
	like_srun '' gorun "${batch[@]}"
	like_srun '-N 1 -n 2 -w n2' 'gorun -H n2:2' "${batch[@]}"
}

test_variables_in_salloc() {
	like_srun '-n 3 -m block' 'gorun -np 3' "${SALLOC[@]}" --ntasks-per-node 2
	like_srun '-m cyclic' 'gorun --map-by node' "${SALLOC[@]}" --ntasks-per-node 2
}

test_variables_under_srun() {
	like_srun '' 'srun -n 2 --ntasks-per-node 1 --whole gorun -np 4' "${SALLOC[@]}" --ntasks-per-node 2
}

test_ranks_divide_the_cpus_of_a_task() {
	run 0 "${SALLOC[@]}" --ntasks-per-node 1 --cpus-per-task 4 gorun -N 2 sh -c 'echo $SLURM_CPUS_PER_TASK $SLURM_NTASKS_PER_NODE'
	lines out '2 2'{,,,}
}

test_agents_get_all_gpus() {
	need script
	local tell='echo $(hostname) $SLURM_GPUS_ON_NODE ${SLURM_GPUS_PER_SOCKET-}$SLURM_GPUS$SLURM_GPUS_PER_TASK'
	run 0 "${SALLOC[@]}" --gpus 16 gorun -np 2 sh -c "$tell"
	lines out n{1,2}' 8 16'
	run 0 "${SALLOC[@]}" --gpus 16 gorun -H n2:1 sh -c "$tell"
	lines out 'n2 8 16'
	run 0 "${SALLOC[@]}" --ntasks-per-node 2 --gpus-per-task 1 gorun sh -c "$tell"
	lines out n{1,1,2,2}' 2 1'
	run 0 script --quiet --return --command "srun --quiet -w n1 -n 2 --gpus-per-task 2 --pty sh -c \
		'[ \$SLURM_PROCID = 1 ] || gorun printenv SLURM_GPUS_ON_NODE >interactive </dev/null'" /dev/null
	lines interactive 4 4
	run 0 "${SALLOC[@]}" --gpus 9 gorun -np 2 sh -c 'gorun allreduce sum $SLURM_GPUS_ON_NODE'
	lines out 9 9
}

PARTS=(-w n3 -n 2 --gpus 2 : -w 'n[1-2]' -N 2 -n 2 -c 2)
test_heterogeneous_job() {
	local tell="$WHO"' $SLURM_NODEID $SLURM_NNODES ${SLURM_CPUS_PER_TASK:-1} ${SLURM_GPUS_ON_NODE:-0}'
	local want=({0,1}'/4 n3 0 3 1 2' '2/4 n1 1 3 2 0' '3/4 n2 2 3 2 0')
	run 0 salloc --quiet "${PARTS[@]}" gorun sh -c "$tell"
	lines out "${want[@]}"
	printf '#!/bin/sh\ngorun sh -c "$1"; echo >over\n' >job.sh
	run 0 sbatch --output out.job "${PARTS[@]}" job.sh "$tell"
	await written over
	lines out.job "${want[@]}"
	run 0 salloc --quiet "${PARTS[@]}" gorun -H n2:1 sh -c "$WHO"
	lines out '0/1 n2'
	run 0 srun --quiet -w n3 : -w 'n[1-2]' -N 2 gorun -np 3 sh -c "$WHO"
	lines out '0/3 n1' '1/3 n2' '2/3 n3'
	run 0 salloc --quiet -w n3 : -w 'n[1-2]' -N 2 srun --het-group 0,1 gorun -np 3 sh -c "$WHO"
	lines out '0/3 n3' '1/3 n1' '2/3 n2'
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
	says err 'names 2 nodes, but in torchrun.s style all ranks run on this one'
	run 0 "${SRUN[@]}" gorun --nproc-per-node 1 --no-python true
	says err 'each runs a job of its own'
	run 0 "${SALLOC[@]}" gorun --standalone --nproc-per-node 1 --no-python true
	lines err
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

test_unread_input_stays_with_the_batch_script() {
	submit --wrap 'seq 4 | while read n; do gorun -np 1 sh -c "read m; echo $n-\$m"; done'
	job_ends 0
	lines out.job 1-2 3-4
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

# Slurm signals every process of a step here. A signal to gorun alone must still be passed on.
signals_come_once() {
	need python3
	cat >rank.py <<-'END'
		import os, signal, time
		def note(number, _):
		    with open("got." + os.environ["RANK"], "a") as file:
		        print(signal.Signals(number).name, file=file)
		    if number == signal.SIGTERM:
		        signal.alarm(3)
		for number in signal.SIGUSR1, signal.SIGUSR2, signal.SIGTERM:
		    signal.signal(number, note)
		with open("pid." + os.environ["RANK"], "w") as file:
		    print(os.getpid(), file=file)
		while True:
		    time.sleep(1)
	END
	printf '#!/bin/sh\necho $$ >launcher\nexec gorun "$@"\n' >noted
	chmod +x noted
	submit --wrap "exec $* ./noted -np 2 python3 rank.py"
	await written pid.0 pid.1
	scancel --signal USR1 "$id"
	await written got.0 got.1
	kill -USR2 "$(<launcher)"
	await grep -q USR2 got.0
	await grep -q USR2 got.1
	scancel "$id"
	await gone pid.*
	lines got.0 SIGUSR1 SIGUSR2 SIGTERM
	lines got.1 SIGUSR1 SIGUSR2 SIGTERM
}

test_signals_come_once() { signals_come_once; }
test_signals_come_once_under_srun() { signals_come_once srun; }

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
	start job salloc --quiet --nodelist n1,n7 --nodes 2 gorun --node-timeout 3 -np 2 sh -c "$PARK"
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
	task=$(gorun_of "$(<agent.1)")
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

# The script wants its nodes to itself, and a case of longcut.bash holds n1 for a minute.
test_example_script() {
	submit --nodelist 'n[2-3]' --gpus-per-node 0 --ntasks-per-node 2 --cpus-per-task 1 "$ROOT/examples/train.sbatch" sh -c "$WHO"
	job_ends 0
	lines out.job '0/4 n2' '1/4 n2' '2/4 n3' '3/4 n3'
}
