# gorun map on a node whose cable is cut. The case has a bed of its own.
# shellcheck shell=bash disable=SC2016

# A task holds its line's lock, so a second run beside the first would fail.
LOCKING='exec 9>lock.$1
	flock -n 9 || exit
	touch began.$(hostname)
	[ $(hostname) = n1 ] || exec sleep 600
	until [ -e began.n2 ]; do sleep .1; done
	echo $1 $(hostname)'

test_task_of_a_silent_node_runs_elsewhere_once_it_has_ended() {
	run 0 env -C / "$ROOT/test/bed/bed" --nodes 2 --no-slurm sh -ec 'cd $BED/shared
		(until [ -e began.n1 ] && [ -e began.n2 ]; do sleep .1; done; cable n2 cut) &
		seq 2 | "$0" map -H n1:1,n2:1 --node-timeout 10 -- sh -c "$1" sh' "$ROOT/bin/gorun" "$LOCKING"
	lines out '1 n1' '2 n1'
	says err 'host n2 was lost: .*its tasks run elsewhere'
}
