# Jobs whose nodes start each other, and pass on what all need. With --fanout 1, the hosts form a chain.
# shellcheck shell=bash disable=SC2016,SC2154,SC2317

# A rank that gives every rank's host and the address that it was logged in from.
CALLERS='all=$(echo "$(hostname)<${SSH_CONNECTION%% *}" | gorun allgather); echo $all'

test_each_node_starts_the_next() {
	local launcher=gorun
	if [[ -n ${GORUN_TEST_LONG:-} ]]; then # each node also passes on a copy
		launcher=$BED/local/tree/gorun
		install -D "$(command -v gorun)" "$launcher"
	fi
	run 0 "$launcher" --fanout 1 -H n1,n2,n3 sh -c "$CALLERS"
	lines out 'n1<10.61.0.254 n2<10.61.0.1 n3<10.61.0.2'{,,}
	lines <(grep -v 'still waiting' err)
	run 0 gorun --fanout 1 -H n1:2,n2,n3 "$ROOT/build/opsuite" -rounds 1 -steps 5
	run 125 gorun --fanout 1 -H n1,n2,absent true
	says err '^gorun: no agent started on host absent'
}

test_nodes_without_a_key() {
	printf '#!/bin/sh\ncase $(hostname) in n[0-9]*) hostname >>%s; exit 255 ;; esac\nexec %s "$@"\n' \
		"$PWD/refused" "$(command -v ssh)" >ssh
	chmod +x ssh
	run 0 gorun --rsh "$PWD/ssh" --fanout 2 -H n1,n2,n3,10.61.0.1 sh -c "$CALLERS"
	lines out 'n1<10.61.0.254 n2<10.61.0.254 n3<10.61.0.254 n1<10.61.0.254'{,,,}
	lines refused n1 # which tried one of its two
	lines <(grep -v 'still waiting' err)
}

# These nodes have no network but their logins.
test_nodes_that_cannot_call() {
	printf '#!/bin/sh\nexec unshare --net /bin/sh\n' >ssh
	chmod +x ssh
	run 0 gorun --rsh "$PWD/ssh" --fanout 1 -H a,b,c sh -c 'gorun allreduce sum 2'
	lines out 6 6 6
	lines <(grep -v 'still waiting' err)
}

test_a_lost_node_takes_nobody_along() {
	start job gorun --fanout 1 -H n1,n2,n3,root@10.61.0.3 --spares 1 --max-restarts 1 sh -c '
		[ -e again ] && gorun barrier && exec echo $GORUN_RANK $(hostname) $PPID
		'"$PARK"
	await written pid.{0,1,2}
	touch again
	kill_node 0
	ends job 0
	says err.job '^gorun: host n1 was lost'
	[[ $(grep -c 'host n[23]' err.job) == 0 ]] || fail "another host is named"
	says out.job '^0 n3 '
	says out.job "^1 n2 $(<agent.1)$"
	says out.job "^2 n3 $(<agent.2)$"
}

test_a_silent_node_holds_up_nobody() {
	start job gorun --fanout 1 -H n17,n2,n3 sh -c 'echo $GORUN_JOB_ID >id.$RANK; until [ -e go ]; do sleep .1; done
		gorun barrier'
	await written id.{0,1,2}
	cable n17 cut
	await grep -q 'host n17 has gone quiet' err.job
	states() { [[ $(gorun status "$(<id.0)" | awk 'NR > 2 { printf "%s ", $4 }') == "$1" ]]; }
	await states 'unreachable running running '
	cable n17 mend
	touch go
	ends job 0
	[[ $(grep -vc -e n17 -e 'still waiting' err.job) == 0 ]] || fail "another host is named"
}

test_all_ends_with_the_coordinator() {
	start job gorun --fanout 1 -H n1,n2,n3 sh -c "$PARK"
	await written pid.{0,1,2}
	for rank in 0 1 2; do gorun_of "$(<agent.$rank)" >gorun.$rank; done
	pgrep --exact --parent "$(<gorun.0)" ssh >ssh.0
	kill -KILL "${pid_of[job]}"
	await gone pid.* agent.* gorun.* ssh.0
}
