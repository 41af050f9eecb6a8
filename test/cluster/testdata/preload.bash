# Programs and files that only one node has, in its $BED/local.
# shellcheck shell=bash disable=SC2016,SC2154

# offer [on NODE] puts a program and its data into $SRC on one node. Each node's copies go below $COPIES.
offer() {
	SRC=$BED/local/src-$PORT COPIES=$BED/local/copies-$PORT
	mkdir -p "made/sub/it's empty"
	seq 200000 >made/data # more than one piece
	echo deep >made/sub/$'\xff'
	printf '#!/bin/sh\necho $(hostname) $(cksum <data) $(cat sub/?) sub/it*\n' >made/prog
	printf '#!/bin/sh\ncd "$1"\n%s\n' "$PARK" >made/park
	chmod +x made/{prog,park}
	SEEN="$(cksum <made/data) deep sub/it's empty"
	"$@" cp -r made "$SRC"
	for node in n1 n2; do on $node mkdir "$COPIES"; done
	FROM=(env --chdir "$SRC")
	COPY=(gorun -x TMPDIR="$COPIES" --preload-binary --preload-files 'data,sub')
}

left() { for node in n1 n2; do on $node find "$COPIES" -mindepth 1 "$@"; done; }
clean() { [[ -z $(left) ]]; }

test_over_ssh() {
	offer
	run 0 "${FROM[@]}" "${COPY[@]}" -H n1:2,n2 ./prog
	lines out "n"{1,1,2}" $SEEN"
	lines <(grep -v 'still waiting' err)
	clean
	ln -s "$(command -v gorun)" mpirun
	run 0 ./mpirun -x TMPDIR="$COPIES" -H n1,n2 -s -preload-files "$SRC/data" -preload-files "$SRC/sub/" "$SRC/prog"
	lines out "n"{1,2}" $SEEN"
	# With the program alone, ranks stay in a working directory that their node has.
	run 0 gorun -x TMPDIR="$COPIES" -H n1 -s sh -c 'pwd; [ "$(readlink /proc/$$/exe)" = "$GORUN_PRELOAD_DIR/sh" ]'
	lines out "$PWD"
	clean
}

test_under_slurm() {
	offer
	run 0 "${SALLOC[@]}" "${FROM[@]}" "${COPY[@]}" -np 2 ./prog
	lines out "n"{1,2}" $SEEN"
	clean
	start job "${SALLOC[@]}" sh -c '"$@" & echo $! >launcher; until [ -e enough ]; do sleep .1; done' \
		_ "${FROM[@]}" "${COPY[@]}" -np 2 ./park "$PWD"
	await written pid.{0,1} launcher
	kill -KILL "$(<launcher)"
	await clean
	touch enough
	ends job 0
}

test_at_a_rendezvous() {
	offer on n1
	local meet=(--nnodes 2 --master-addr n1 --master-port "$PORT" --no-python)
	start a on n1 "${FROM[@]}" "${COPY[@]}" "${meet[@]}" --node-rank 0 ./prog
	run 0 on n2 "${COPY[@]}" "${meet[@]}" --node-rank 1 ./prog
	ends a 0
	lines out "n2 $SEEN"
	lines out.a "n1 $SEEN"
	clean
}

test_killed_goruns_leave_no_copy() {
	offer
	start job "${FROM[@]}" "${COPY[@]}" -H n1,n2 ./park "$PWD"
	await written pid.{0,1}
	[[ $(left -name data | wc -l) == 2 ]]
	kill -KILL "${pid_of[job]}" "$(gorun_of "$(<agent.1)")" "$(<agent.1)"
	await clean
}

test_what_ranks_write_is_kept() {
	offer
	run 0 "${FROM[@]}" "${COPY[@]}" -H n1 sh -c 'echo 1 >result; echo 2 >>data'
	says err "^gorun: the files that ranks wrote on n1 are kept in $COPIES/"
	lines <(left -type f -printf '%f\n') data result
}

test_failures_are_named() {
	offer
	run 2 "${FROM[@]}" "${COPY[@]}" --preload-files absent -H n1 ./prog
	says err "preload-files: $SRC/absent: no such file"
	on n1 mount -t tmpfs -o size=1m small "$COPIES"
	run 125 "${FROM[@]}" "${COPY[@]}" -H n1,n2 ./prog
	says err "host n1: copy data to $COPIES: no space left on device: make room"
	await clean
	on n1 mount -t tmpfs -o noexec strict "$COPIES"
	run 126 "${FROM[@]}" "${COPY[@]}" -H n1 ./prog
	says err 'programs cannot run from'
}
