# A cable that is cut for 45 s, under the default time-out, changes nothing but the time.
# shellcheck shell=bash disable=SC2016,SC2154

# survives NODE COMMAND... runs two ranks that print "RANK STEP SUM" for 200 steps, and cuts the second's node.
survives() {
	local rank
	start job "${@:2}"
	await_long grep -q '^1 20 ' out.job
	cable "$1" cut
	sleep 45
	grep -q '^0 200 ' out.job && fail "the job ended before the cut"
	cable "$1" mend
	ends job 0
	for rank in 0 1; do cmp <(grep "^$rank " out.job) <(seq -f "$rank %.0f 3" 200); done
	[[ $(grep -c '^gorun' err.job) == 2 ]] || fail "want one note of each kind"
	says err.job "host $1 has gone quiet"
	says err.job "host $1 is back"
}

test_gloo_ddp() {
	need_peer torch/bin/python
	survives n14 gorun -H n1,n14 --interface eth0 "$peer" "$DATA/steps.py"
}

# Told nothing, MPI would find that the bed's nodes share memory, which no cable cuts.
test_mpi() {
	[[ -x $ROOT/bin/gorun-plugin-pmix ]] || missing libpmix-dev
	need_peer ompi5/bin/mpicc
	OMPI_CC=gcc "$peer" -o steps "$DATA/steps.c" -Wl,-rpath,"$(dirname "$peer")/../lib" -Wl,--allow-shlib-undefined
	export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self
	survives n15 salloc --quiet --nodelist n1,n15 --nodes 2 gorun --interface eth0 -np 2 ./steps
}

# srun then ends the other nodes' tasks as well. The case has a bed of its own, as it breaks a node for good.
test_slurm_spare_replaces_a_node_without_slurmd() {
	run 0 env -C / "$ROOT/test/bed/bed" --nodes 3 salloc --quiet --no-kill --nodes 3 \
		sh -c 'kill -KILL $(on n2 cat $BED/local/slurmd.pid); exec "$0" --spares 1 sh -c "$1"' "$ROOT/bin/gorun" "$WHO"
	lines out '0/2 n1' '1/2 n3'
	says err 'no agent started on host n2: its slurmd'
}
