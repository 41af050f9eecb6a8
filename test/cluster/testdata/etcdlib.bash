# What the cases with etcd share.
# shellcheck shell=bash disable=SC2016,SC2034,SC2154

# start_etcd [FLAG...] starts one on the login node, at $ETCD. Its port is free, as the bed is the tests' alone.
ETCD=10.61.0.254:$PORT
start_etcd() {
	need etcd
	local url=${SCHEME:-http}://$ETCD
	start etcd etcd --data-dir data.etcd --listen-client-urls "$url" --advertise-client-urls "$url" \
		--listen-peer-urls "http://127.0.0.1:$((PORT + 10000))" --heartbeat-interval 20 --election-timeout 200 "$@"
}

stop_etcd() {
	kill -KILL "${pid_of[etcd]}"
	ends etcd 137
}

# A rank holds a shared lock on a file of its attempt, and records it if that of another attempt is held too.
RANK='attempt=$GORUN_JOB_ID.$TORCHELASTIC_RESTART_COUNT.$WORLD_SIZE.$MASTER_PORT
	exec 8>probing 9>"lock.$attempt"; flock 8; flock -s 9
	for lock in lock.*; do [ "$lock" = "lock.$attempt" ] || flock -n "$lock" true || echo "$lock" >>doubled; done
	exec 8>&-
	echo $PPID >agent.$(hostname); echo $$ >pid.$(hostname); echo $GORUN_JOB_ID >>ids
	[ $RANK != 0 ] || hostname >host
	echo "$(gorun allreduce sum 1) ranks, $TORCHELASTIC_RESTART_COUNT restarts" >seen.$RANK
	until [ -e done ]; do sleep .1; done'

# join NODE MIN:MAX [FLAG...] starts a gorun, under the node's name.
join() {
	start "$1" on "$1" gorun --nnodes "$2" --rdzv-backend etcd --rdzv-endpoint "$ETCD" --rdzv-id job \
		--rdzv-conf last_call_timeout=600 --report report.json "${@:3}" --no-python sh -ec "$RANK"
}

# formed RANKS RESTARTS waits until all ranks of such an attempt have talked.
formed() {
	local rank
	for ((rank = 0; rank < $1; rank++)); do await_long grep -qx "$1 ranks, $2 restarts" "seen.$rank"; done
}

# succeeds NODE... lets the ranks end, and checks that they were one job, with one attempt at a time.
succeeds() {
	touch "done"
	for node; do ends "$node" 0; done
	[[ ! -e doubled ]] || fail "attempts ran beside $(<doubled)"
	[[ $(sort -u ids | wc -l) == 1 ]] || fail "the job's ID has changed"
}

# others NODE... prints those that do not coordinate.
others() { printf '%s\n' "$@" | grep -vxf host; }
