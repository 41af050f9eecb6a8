# Allocations of schedulers other than Slurm, as their variables and files describe them.
# shellcheck shell=bash disable=SC2016,SC2154
WHERE='echo $PMI_RANK $(hostname)'

# like_hydra ARGUMENT... checks that gorun and Hydra put three ranks in the same places, which are in $want.
like_hydra() {
	run 0 gorun "$@" -n 3 sh -c "$WHERE"
	lines out "${want[@]}"
	need_peer mpich5/bin/mpiexec
	run 0 "$peer" -launcher ssh -launcher-exec "$(command -v ssh)" "$@" -n 3 sh -c "$WHERE"
	lines out "${want[@]}"
}

test_allocations_are_spanned() {
	local want=('0 n2' '1 n2' '2 n1')
	printf '%s\n' n2 n2 n1 >nodes
	printf '%s\n' 'n2 2 all.q@n2 UNDEFINED' 'n1 1 all.q@n1 UNDEFINED' >queues
	PBS_NODEFILE=$PWD/nodes like_hydra
	COBALT_NODEFILE=$PWD/nodes like_hydra
	LOADL_HOSTFILE=$PWD/nodes MP_CHILD=0 like_hydra
	LSF_BINDIR=/none LSB_MCPU_HOSTS='n2 2 n1 1' like_hydra
	SGE_ROOT=/none ARC=none PE_HOSTFILE=$PWD/queues like_hydra
}

test_rmk_chooses_the_scheduler() {
	export PBS_NODEFILE=$PWD/nodes LSF_BINDIR=/none LSB_MCPU_HOSTS='n1 3'
	echo n2:3 >nodes
	local want=({0,1,2}' n1')
	like_hydra
	want=({0,1,2}' n2')
	like_hydra -rmk pbs
	HYDRA_RMK=pbs like_hydra
	want=({0,1,2}' login')
	like_hydra -rmk user
	run 2 gorun -rmk sge -n 3 touch started
	says err 'PE_HOSTFILE is not set'
	[[ ! -e started ]]
}

test_default_host_file_yields_to_an_allocation() {
	echo localhost >default
	run 0 env OMPI_MCA_orte_default_hostfile=default "${SALLOC[@]}" gorun -np 2 hostname
	lines out n1 n2
}

# A script stands in for the flux command.
test_flux_instance_is_spanned() {
	cat >flux <<-'END'
		#!/bin/sh
		case "$*" in
		"getattr security.owner") echo "$OWNER" ;;
		"getattr hostlist") echo 'n[1,1-2]' ;;
		*) exit 1 ;;
		esac
	END
	chmod +x flux
	export PATH=$PWD:$PATH FLUX_URI=local:///none
	run 0 env OWNER="$UID" gorun -np 2 hostname
	lines out n1 n2
	run 0 env OWNER=$((UID + 1)) gorun -np 2 hostname
	lines out login login
}

# The variables and the file are those that Kubeflow's MPI operator gives the launcher's pod.
test_mpi_operator() {
	printf '%s\n' 'n1 slots=2' 'n2 slots=2' >hostfile
	run 0 env OMPI_MCA_orte_default_hostfile="$PWD/hostfile" OMPI_MCA_orte_keep_fqdn_hostnames=true \
		OMPI_MCA_orte_set_default_slots=2 OMPI_MCA_plm_rsh_args='-o ConnectionAttempts=10' NVIDIA_VISIBLE_DEVICES= \
		gorun sh -c "$WHO"' ${NVIDIA_VISIBLE_DEVICES-own}'
	lines out {'0/4 n1','1/4 n1','2/4 n2','3/4 n2'}' own'
}
