# What the cases share. Each runs in an empty folder that all nodes see, with
# gorun on PATH, $ROOT and $DATA, and a $PORT of its own.
# shellcheck shell=bash disable=SC2016,SC2034
set -eEu -o pipefail
shopt -s nullglob
export GORUN_TOKEN=of-the-tests # so that no case writes to the user's home

# A rank that records itself, its child and its agent, and then waits.
PARK='sleep 300 & echo $! >pid.child$GORUN_RANK; echo $PPID >agent.$GORUN_RANK; echo $$ >pid.$GORUN_RANK; wait'
WHO='echo $GORUN_RANK/$GORUN_SIZE $(hostname)'
SALLOC=(salloc --quiet --nodelist 'n[1-2]' --nodes 2)

finish() {
	local status=$? file pid
	if ((status != 0 && status != 77)); then
		for file in out* err*; do printf -- '--- %s\n%s\n' "$file" "$(tail -n 30 "$file")"; done
	fi
	for pid in $(jobs -p); do kill -KILL "$pid" 2>/dev/null || true; done
}
trap finish EXIT
trap 'fail "timed out"' TERM
trap 'echo "${BASH_SOURCE[0]##*/}:$LINENO: status $? from: $BASH_COMMAND" >&2' ERR

fail() {
	local depth=0
	echo "FAILED: $*"
	while caller $((depth++)); do :; done
	exit 1
} >&2

missing() {
	echo "$1"
	exit 77
}

need() { command -v "$1" >/dev/null || missing "$1"; }

# need_peer PATH sets $peer to a file of the conda environments.
need_peer() {
	peer=${GORUN_PEERS:-$ROOT/build/peers}/$1
	[[ -e $peer ]] || missing "$peer"
}

# run STATUS COMMAND... runs a command into the files out and err.
run() {
	local status=0
	timeout --foreground 90 "${@:2}" >out 2>err || status=$?
	[[ $status == "$1" ]] || fail "status $status, want $1: ${*:2}"
}

# start NAME COMMAND... runs a command in the background, into out.NAME and err.NAME.
declare -A pid_of
start() {
	env --default-signal "${@:2}" >"out.$1" 2>"err.$1" </dev/null &
	pid_of[$1]=$!
}

# ends NAME STATUS waits for what start began.
ends() {
	local status=0
	wait "${pid_of[$1]}" 2>/dev/null || status=$?
	[[ $status == "$2" ]] || fail "$1 ended with status $status, want $2"
}

# lines FILE LINE... checks that a file holds just these lines, in any order.
lines() {
	diff <(sort "$1") <((($# == 1)) || printf '%s\n' "${@:2}" | sort) >&2 || fail "$1 differs"
}

says() { grep -Eq -- "$2" "$1" || fail "$1 does not match: $2"; }

# await COMMAND... polls until the command succeeds.
await() {
	local deadline=$((SECONDS + 45))
	until "$@" 2>/dev/null; do
		((SECONDS < deadline)) || fail "waited in vain for: $*"
		sleep 0.1
	done
}

# await_long COMMAND... allows for a lease that must run out, or for PyTorch's start.
await_long() {
	local deadline=$((SECONDS + 150))
	until "$@" 2>/dev/null; do
		((SECONDS < deadline)) || fail "waited in vain for: $*"
		sleep 0.2
	done
}

# written FILE... is true once all the files have contents.
written() {
	local file
	for file; do [[ -s $file ]] || return; done
}

# gone FILE... is true if no process whose ID is in one of the files still runs.
gone() {
	local file stat
	(($# > 0)) || fail "no process was recorded"
	for file; do
		read -r stat 2>/dev/null <"/proc/$(<"$file")/stat" || continue
		[[ ${stat##*) } == Z* ]] || return
	done
}

# cut_off NODE FILE cuts a node's cable, and checks that gorun names it in the file within 8 s, given --node-timeout 3.
cut_off() {
	cable "$1" cut
	local began=$SECONDS
	await grep -q "^gorun.*$1 was lost" "$2"
	((SECONDS - began <= 8)) || fail "$1 was named after $((SECONDS - began)) s"
}

parent_of() { awk '/^PPid:/ { print $2 }' "/proc/$1/status"; }

# gorun_of AGENT prints the pid of the gorun above an agent and its keeper.
gorun_of() { parent_of "$(parent_of "$1")"; }

# kill_node RANK kills, at once, the agent of a parked rank and the gorun above it.
kill_node() {
	local agent
	agent=$(<"agent.$1")
	kill -KILL "$(gorun_of "$agent")" "$agent"
}
