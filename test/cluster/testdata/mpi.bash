# MPI programs across nodes.
# shellcheck shell=bash disable=SC2154

# mpi_works COMPILER [FLAG...] builds ring.c, and runs it over ssh and under Slurm.
mpi_works() {
	local want=('0/3 local 2 sum 3 from 2' '1/3 local 2 sum 3 from 0' '2/3 local 1 sum 3 from 1')
	MPICH_CC=gcc OMPI_CC=gcc "$1" -o ring "$DATA/ring.c" -Wl,-rpath,"$(dirname "$1")/../lib" -Wl,--allow-shlib-undefined
	run 0 gorun "${@:2}" -H n1:2,n2:1 ./ring
	lines out "${want[@]}"
	run 0 "${SALLOC[@]}" gorun "${@:2}" -np 3 ./ring
	lines out "${want[@]}"
	run 17 gorun "${@:2}" -H n1:1,n2:1 ./ring abort
	says err 'rank 1 .*n2'
}

need_pmix() { [[ -x $ROOT/bin/gorun-plugin-pmix ]] || missing libpmix-dev; }

test_mpich_4() { need mpicc.mpich && mpi_works mpicc.mpich; }
test_mpich_5() { need_peer mpich5/bin/mpicc && mpi_works "$peer"; }

# Left to itself, under any launcher, Open MPI dials the nodes' docker0.
test_open_mpi_4() { need_pmix && need mpicc.openmpi && mpi_works mpicc.openmpi --interface eth0; }
test_open_mpi_5() { need_pmix && need_peer ompi5/bin/mpicc && mpi_works "$peer" --interface fabric0; }
