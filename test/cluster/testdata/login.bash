# Hosts that exist only for fake-ssh. These cases need no bed.
# shellcheck shell=bash disable=SC2016,SC2154
RSH=(--rsh "$DATA/fake-ssh")

test_chatty_login_does_no_harm() {
	run 0 gorun "${RSH[@]}" -H a:2,b sh -c 'echo $RANK $GORUN_NODE_RANK $HOSTNAME'
	lines out '0 0 a' '1 0 a' '2 1 b'
	lines err
}

test_arguments_arrive_as_on_one_machine() {
	mkdir "it's a \$folder"
	cd "it's a \$folder" || exit
	export V='64(x2) {"a": "b"}' UNLISTED=$'two\nlines \xff'
	show() { gorun "$@" -np 1 -x V sh -c 'printf "<%s>" "$V" "$UNLISTED" "$(pwd)" "$@"' _ 'a b' "it's" '$HOME' '*' '' $'\xfe'; }
	printf '<%s>' "$V" "$UNLISTED" "$PWD" 'a b' "it's" '$HOME' '*' '' $'\xfe' >want
	show | cmp want
	show "${RSH[@]}" -H a | cmp want
	lines logins 'a /bin/sh'
}

test_crashed_agent_is_named() {
	start job gorun "${RSH[@]}" -H a,b -np 2 sh -c "$PARK"
	await written pid.0 pid.1
	kill -KILL "$(<agent.1)"
	ends job 125
	says err.job '\bb\b'
	gone pid.*
}

test_killed_launcher_leaves_nothing() {
	start job gorun "${RSH[@]}" -H a,b -np 2 sh -c "$PARK"
	await written pid.0 pid.1
	kill -KILL "${pid_of[job]}"
	await gone pid.* agent.*
}

test_unreachable_host_is_named() {
	run 125 gorun "${RSH[@]}" -H a,down touch started
	says err 'host down.*status 255'
	says err 'No route to host'
	[[ ! -e started ]]
}

test_login_that_hangs_can_be_ended() {
	local hangs=(--rsh "sh -c 'echo \$\$ >pid.\$0; exec sleep 300'" -H 'a,b')
	start job gorun "${hangs[@]}" true
	await written pid.a pid.b
	kill -INT "${pid_of[job]}"
	ends job 130
	gone pid.*
	run 124 gorun --timeout 1 "${hangs[@]}" true
}

test_host_file_forms() {
	for text in 'localhost:2' 'localhost slots=2\r\n' '# c\n\nlocalhost\nlocalhost # c\n' 'localhost slots=1\nlocalhost slots=1\n'; do
		printf %b "$text" >hf
		run 0 gorun --hostfile hf echo x
		lines out x x
	done
	printf 'localhost\nlocalhost slots=x\n' >hf
	run 2 gorun --hostfile hf echo x
	says err 'hf:2: slots is "x"'
}

test_mpi_operator_variables() {
	printf 'job-worker-0\nkim@job-worker-1 port=2222\n' >hostfile
	export OMPI_MCA_orte_default_hostfile=$PWD/hostfile OMPI_MCA_orte_set_default_slots=2
	export OMPI_MCA_plm_rsh_agent=$DATA/fake-ssh OMPI_MCA_plm_rsh_args='-o ConnectionAttempts=10'
	ln -s "$(command -v gorun)" mpirun
	run 0 ./mpirun --allow-run-as-root sh -c 'echo $OMPI_COMM_WORLD_RANK $HOSTNAME'
	lines out '0 job-worker-0' '1 job-worker-0' '2 job-worker-1' '3 job-worker-1'
	lines logins '-o ConnectionAttempts=10 '{'job-worker-0','-l kim -p 2222 job-worker-1'}' /bin/sh'
}

test_pbs_and_lsf_allocations() {
	printf 'a\na\nb\n' >nodes
	for allocation in "PBS_NODEFILE=$PWD/nodes" 'LSB_MCPU_HOSTS=a 2 b 1'; do
		run 0 env "$allocation" gorun "${RSH[@]}" sh -c 'echo $RANK $HOSTNAME'
		lines out '0 a' '1 a' '2 b'
	done
}

test_gorun_in_a_rank_stays_on_its_node() {
	printf 'a\nb\n' >nodes
	run 0 env PBS_NODEFILE="$PWD/nodes" gorun "${RSH[@]}" gorun -np 2 sh -c 'echo $RANK/$WORLD_SIZE $HOSTNAME'
	lines out {0,1}'/2 '{a,b}
}

test_dry_run_contacts_no_host() {
	run 0 gorun --dry-run "${RSH[@]}" -H a:2,down:1 true
	says out '\bdown\b'
	[[ ! -e logins ]]
}

test_restart_replaces_a_lost_agent() {
	start job gorun "${RSH[@]}" -H a,b -np 2 --max-restarts 1 sh -c "[ \$TORCHELASTIC_RESTART_COUNT = 1 ] && exec echo \$HOSTNAME; $PARK"
	await written pid.0 pid.1
	kill -KILL "$(<agent.1)"
	ends job 0
	lines out.job a b
	lines logins {a,b,b}' /bin/sh'
}
