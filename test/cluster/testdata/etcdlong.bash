# Cases with etcd that wait for leases to run out, or train a model.
# shellcheck shell=bash disable=SC2016,SC2119,SC2154

# shellcheck source=test/cluster/testdata/etcdlib.bash
source "$DATA/etcdlib.bash"

# led_by NODE OTHER... forms a job that the first node coordinates.
led_by() {
	start_etcd
	join "$1" "1:$#" --max-restarts 2 --node-timeout 10 --verbose
	await grep -q 'coordinates the job' "err.$1"
	for node in "${@:2}"; do join "$node" "1:$#" --max-restarts 2 --node-timeout 10; done
	formed $# 0
}

test_host_is_cut_off_and_finds_the_job_over() {
	led_by n16 n1 n2
	cable n16 cut
	formed 2 1
	succeeds n1 n2
	cable n16 mend
	ends n16 0
	says err.n16 'the job has succeeded without this node'
	says report.json '^  "lost_seconds": [1-9][0-9]' # the silence counts
}

test_host_is_stopped_and_comes_back() {
	led_by n1 n2 n3
	kill -STOP "${pid_of[n1]}" "$(<agent.n1)"
	formed 2 1
	kill -CONT "${pid_of[n1]}"
	formed 3 1
	succeeds n1 n2 n3
}

test_host_is_suspended_and_comes_back() {
	led_by n1 n2
	kill -TSTP "${pid_of[n1]}"
	formed 1 1
	kill -CONT "${pid_of[n1]}"
	formed 2 1
	succeeds n1 n2
}

test_etcd_is_down_for_longer_than_the_timeout() {
	led_by n1 n2
	stop_etcd
	await gone pid.n1 pid.n2
	start_etcd
	formed 2 1
	succeeds n1 n2
}

train() {
	start "$1" on "$1" env PYTHON_EXEC="$peer" gorun --nnodes 3 --max-restarts 3 --rdzv-backend etcd \
		--rdzv-endpoint "$ETCD" --rdzv-id job "$DATA/resume.py"
}

reached() { [ "$(cat step)" -ge "$1" ]; }

test_training_outlives_each_node_and_etcd() {
	need_peer torch/bin/python
	echo 1000 >limit
	start calm env PYTHON_EXEC="$peer" gorun -np 3 "$DATA/resume.py"
	ends calm 0
	says out.calm '^loss 0\.[0-9]+ after 0 restarts$'
	rm checkpoint step
	start_etcd
	echo 40 >limit
	for node in n1 n2 n3; do train $node; done
	local step=10
	for node in n1 n2 n3; do
		await_long reached $step
		kill -KILL "${pid_of[$node]}"
		ends $node 137
		train $node
		echo $((step + 70)) >limit
		step=$((step + 40))
	done
	await_long reached $step
	stop_etcd
	start_etcd
	echo 1000 >limit
	for node in n1 n2 n3; do ends $node 0; done
	lines <(cat out.n?) "$(sed 's/0 restarts/3 restarts/' out.calm)"
}

# A lease counts from when it was asked for, so one that comes late has to be renewed at once.
test_a_slow_grant_costs_no_attempt() {
	start_etcd
	await_long grep -q 'serving' err.etcd
	kill -STOP "${pid_of[etcd]}"
	start job on n1 gorun --nnodes 1:2 --rdzv-backend etcd --rdzv-endpoint "$ETCD" --rdzv-id job --node-timeout 8 \
		--rdzv-conf read_timeout=60,last_call_timeout=1 --no-python sleep 3
	await sh -c "ss --no-header -tn state established src $ETCD dst 10.61.0.1 | grep -q ."
	sleep 7.1
	kill -CONT "${pid_of[etcd]}"
	ends job 0
	[[ ! -s err.job ]] || fail "gorun has spoken"
}
