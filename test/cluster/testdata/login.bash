# Hosts that exist only for fake-ssh. These cases need no bed.
# shellcheck shell=bash disable=SC2016,SC2154

test_chatty_login_does_no_harm() {
	run 0 gorun --rsh "$RSH" -H a:2,b sh -c 'echo $RANK $GORUN_NODE_RANK $HOSTNAME'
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
	show --rsh "$RSH" -H a | cmp want
	lines logins 'a /bin/sh'
}

# login_with COMMANDS makes ./rsh, whose logins run the commands first.
login_with() {
	cat >rsh <<-END
		#!/bin/bash
		user=kim
		[[ \$1 != -l ]] || { user=\$2 && shift 2; }
		$1
		exec env -i PATH=/usr/bin:/bin HOME="$PWD/\$user" USER="\${AS:-\$user}" NIC="nic-\$1" BOTH=login GORACE="\$GORACE" /bin/sh
	END
	chmod +x rsh
}

test_ranks_have_the_variables_of_their_login() {
	login_with '[[ $1 != c ]] || AS=by-config'
	mkdir mine
	local show=(sh -c 'echo $NIC $BOTH $USER ${HOME##*/} ${XDG_CACHE_HOME:-none} ${GORUN_LOGIN+leak}')
	export BOTH=mine USER=kim HOME=$PWD/mine XDG_CACHE_HOME=cache
	run 0 gorun --rsh ./rsh -H a,lee@b,c,kim@d "${show[@]}"
	lines out 'nic-'{a,d}' mine kim mine cache' 'nic-b mine lee lee none' 'nic-c mine by-config kim none'
	HOME=$PWD/absent run 0 gorun --rsh ./rsh -H a "${show[@]}"
	lines out 'nic-a mine kim kim cache'
	run 0 gorun --rsh ./rsh -H lee@b -x HOME "${show[@]}"
	lines out 'nic-b mine lee mine none'
}

test_soft_limits_travel() {
	local show=(gorun --rsh ./rsh -H a bash -c 'echo $(ulimit -Ss) $(ulimit -Sl) $(ulimit -Sn) $(ulimit -St)')
	under() { run 0 bash -ec "$1"'; exec "$@"' _ "${show[@]}"; }
	login_with 'ulimit -S -s 5000 -l 16 -n 500 -t 5000'
	under 'ulimit -S -s 6000 -l 32 -n 600 -t 6000'
	lines out '6000 32 600 6000'
	under 'ulimit -S -s 4000 -l 8 -n 400 -t 4000'
	lines out '4000 8 400 4000'
	# The node's hard limits hold.
	login_with 'ulimit -s 5000 -l 16 -n 500 -t 5000'
	under 'ulimit -S -s 6000 -l 32 -n 600 -t 6000'
	lines out '5000 16 500 5000'
}

# Neither Linux's defaults nor the bounds of a login node cut down what a compute node allows.
test_limits_that_the_user_has_not_chosen_lower_none() {
	[[ $(ulimit -Hs) == unlimited ]] || missing 'an unlimited stack'
	login_with :
	mkfifo to from
	(ulimit -S -s 20000 -l 64 -t 5000 && exec ./rsh a <to >from) &
	run 0 bash -ec 'ulimit -S -s 8192; ulimit -l 16 -t 1000; exec "$@"' _ \
		gorun --rsh "sh -c 'cat from & exec cat >to'" -H a bash -c 'echo $(ulimit -Ss) $(ulimit -Sl) $(ulimit -St)'
	lines out '20000 64 5000'
}

test_crashed_agent_is_named() {
	start job gorun --rsh "$RSH" -H a,b -np 2 sh -c "$PARK"
	await written pid.0 pid.1
	kill -KILL "$(<agent.1)"
	ends job 125
	says err.job '\bb\b'
	gone pid.*
}

test_killed_launcher_leaves_nothing() {
	start job gorun --rsh "$RSH" -H a,b -np 2 sh -c "$PARK"
	await written pid.0 pid.1
	kill -KILL "${pid_of[job]}"
	await gone pid.* agent.*
}

test_unreachable_host_is_named() {
	run 125 gorun --rsh "$RSH" -H a,down touch started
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
	export OMPI_MCA_plm_rsh_agent=$RSH OMPI_MCA_plm_rsh_args='-o ConnectionAttempts=10'
	ln -s "$(command -v gorun)" mpirun
	run 0 ./mpirun --allow-run-as-root sh -c 'echo $OMPI_COMM_WORLD_RANK $HOSTNAME'
	lines out '0 job-worker-0' '1 job-worker-0' '2 job-worker-1' '3 job-worker-1'
	lines logins '-o ConnectionAttempts=10 '{'job-worker-0','-l kim -p 2222 job-worker-1'}' /bin/sh'
}

test_pbs_and_lsf_allocations() {
	printf 'a\na\nb\n' >nodes
	for allocation in "PBS_NODEFILE=$PWD/nodes" 'LSB_MCPU_HOSTS=a 2 b 1'; do
		run 0 env "$allocation" gorun --rsh "$RSH" sh -c 'echo $RANK $HOSTNAME'
		lines out '0 a' '1 a' '2 b'
	done
}

test_gorun_in_a_rank_stays_on_its_node() {
	printf 'a\nb\n' >nodes
	run 0 env PBS_NODEFILE="$PWD/nodes" gorun --rsh "$RSH" gorun -np 2 sh -c 'echo $RANK/$WORLD_SIZE $HOSTNAME'
	lines out {0,1}'/2 '{a,b}
}

test_dry_run_contacts_no_host() {
	run 0 gorun --dry-run --rsh "$RSH" -H a:2,down:1 true
	says out '\bdown\b'
	[[ ! -e logins ]]
}

test_restart_replaces_a_lost_agent() {
	start job gorun --rsh "$RSH" -H a,b -np 2 --max-restarts 1 sh -c "[ \$TORCHELASTIC_RESTART_COUNT = 1 ] && exec echo \$HOSTNAME; $PARK"
	await written pid.0 pid.1
	kill -KILL "$(<agent.1)"
	ends job 0
	lines out.job a b
	lines logins {a,b,b}' /bin/sh'
}
