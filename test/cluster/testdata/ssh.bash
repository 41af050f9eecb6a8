# Jobs that gorun starts through real ssh.
# shellcheck shell=bash disable=SC2016,SC2154

test_ranks_span_the_hosts() {
	run 0 gorun -H n1:2,n2:1 sh -c "$WHO"' $MASTER_ADDR'
	lines out {'0/3 n1','1/3 n1','2/3 n2'}' 10.61.0.1'
	lines err
}

test_own_node_needs_no_login() {
	run 0 on n1 gorun -H localhost,n2 sh -c "$WHO"' $MASTER_ADDR ${SSH_CONNECTION:+ssh}'
	lines out '0/2 n1 10.61.0.1' '1/2 n2 10.61.0.1 ssh'
}

test_interface_flag() {
	for choice in fabric0 'ib*,fab*' 10.62.0.0/16; do
		run 0 gorun -H n2,n1 --interface "$choice" sh -c 'echo $MASTER_ADDR $GLOO_SOCKET_IFNAME $HCCL_SOCKET_IFNAME'
		lines out '10.62.0.2 fabric0 =fabric0'{,}
	done
	run 2 gorun -H n2,n1 --interface ib0 true
	says err 'host n[12]: --interface "ib0" matches no interface.*eth0 10\.61\.0\.'
	[[ $(wc -l <err) == 1 ]] || fail "the agents added to the message"
}

test_umask_reaches_every_node() {
	umask 027
	run 0 gorun -H n1,n2 sh -c umask
	lines out 0027 0027
}

test_node_without_gorun_gets_a_copy() {
	# Only the login node sees this folder. n2 has another program at the same path.
	local private=$BED/local/installed
	mkdir "$private"
	cp "$(command -v gorun)" "$private"
	install /bin/true "$private/gorun-plugin-pmix"
	on n2 install -D /bin/true "$private/gorun"
	for round in first second; do
		run 0 env PATH=/usr/bin:/bin "$private/gorun" --rsh "$(command -v ssh)" -H n1,n2 \
			sh -c 'gorun barrier && cd "$(dirname "$(readlink /proc/$PPID/exe)")" && ls -i && pwd >&2'
		sort out >"files.$round"
	done
	says err "^$BED/local/.cache/gorun/"
	[[ $(grep -c gorun-plugin-pmix out) == 2 ]]
	cmp files.first files.second
}

test_copy_avoids_a_home_that_forbids_programs() {
	install -D "$(command -v gorun)" "$BED/local/elsewhere/gorun"
	mkdir cache spare
	on n3 mount -t tmpfs -o noexec home cache
	copy() { "$BED/local/elsewhere/gorun" --rsh "sh -c 'exec ssh \$0 XDG_CACHE_HOME=$PWD/cache TMPDIR=$1 \$1'" -H n3 hostname; }
	[[ $(copy "$PWD/spare") == n3 && -d spare/gorun-0 ]]
	copy "$PWD/cache" 2>err && fail "gorun ran from nowhere"
	says err 'no folder here can hold and run a copy'
}

test_input_and_output_are_whole() {
	head -c 3000000 /dev/urandom >data
	run 0 gorun -H n1,n2 --stdin 1 cat <data
	cmp data out
	run 0 gorun -H n1:2,n2:2 --tag-output sh -c 'printf AB; sleep .05; echo CD'
	lines out '['{0..3}'] ABCD'
}

test_remote_failure_is_blamed() {
	run 7 gorun -H n1:2,n2:2 bash -c 'trap "exit 1" TERM; gorun barrier; [ $RANK = 2 ] && { echo boom >&2; exit 7; }; sleep 300 & wait'
	says err 'rank 2 .*n2.*status 7'
	run 127 gorun -H n1,n2 ./absent
}

test_signals_reach_every_node() {
	start job gorun -H n1,n2 bash -c 'trap "echo >got.$RANK" USR1; trap "echo >term.$RANK; exit" TERM; echo $$ >pid.$RANK; while :; do sleep .1; done'
	await written pid.0 pid.1
	kill -USR1 "${pid_of[job]}"
	await written got.0 got.1
	kill -TERM "${pid_of[job]}"
	ends job 143
	written term.0 term.1
	gone pid.*
}

test_node_killed() {
	start job gorun -H n1,n2 sh -c "$PARK"
	await written pid.0 pid.1
	kill_node 1
	ends job 125
	says err.job n2
	gone pid.0 pid.child0 pid.1
	kill "$(<pid.child1)" 2>/dev/null || true # nothing was left on the node to sweep it
}

test_link_cut() {
	start job gorun --node-timeout 3 -H n1,n4 sh -c "$PARK"
	await written pid.0 pid.1
	cut_off n4 err.job
	ends job 125
	await gone pid.* agent.*
}

test_launcher_killed() {
	start job gorun -H n1,n2 sh -c "$PARK"
	await written pid.0 pid.1
	kill -KILL "${pid_of[job]}"
	await gone pid.* agent.*
}

test_status_on_any_node() {
	start job gorun -H n2,n3 sh -c 'echo $GORUN_JOB_ID >id.$RANK; '"$PARK"
	await written pid.0 pid.1
	run 0 on n3 gorun status "$(<id.1)"
	says out "n2 +$(<pid.0)"
	says out "n3 +$(<pid.1)"
	run 0 gorun status "$(<id.1)"
	says out "n3 +$(<pid.1)"
	kill -INT "${pid_of[job]}"
	ends job 130
}

test_no_port_is_opened() {
	for hosts in localhost n3,n2; do
		run 0 on n3 gorun -H "$hosts" --mpi none sh -c 'above() { ps -o ppid= $1 | tr -d " "; }
			ss --no-header -ltunp | grep -e "pid=$PPID," -e "pid=$(above $(above $PPID))," || true'
		lines out
	done
}
