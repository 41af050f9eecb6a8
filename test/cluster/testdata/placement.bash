# Exact placement, and lines written for srun, on real nodes.
# shellcheck shell=bash disable=SC2016,SC2154
CPUS='$(sed -n "s/^Cpus_allowed_list:\s*//p" /proc/self/status)'

# two_cpus sets $low and $high to two CPUs that the case may use.
two_cpus() {
	need python3
	read -r low high _ < <(python3 -c 'import os; print(*sorted(os.sched_getaffinity(0)))')
	[[ -n $high ]] || missing "a second CPU"
}

test_rank_file() {
	two_cpus
	printf 'rank 0=n2 slot=0\nrank 1=+n0 slot=*\nrank 2=n2 slot=0\n' >ranks
	run 0 gorun -H n1,n3,n2 --cpu-set "$high" -rf ranks sh -c "$WHO \$LOCAL_RANK $CPUS"' $(gorun allreduce sum $RANK)'
	lines out {'0/3 n2 0','1/3 n1 0','2/3 n2 1'}" $high 3"
}

test_hosts_in_sequence() {
	printf '%s\n' n2 login n1 n2 >hosts
	run 0 gorun --hostfile hosts --mca rmaps seq --nolocal sh -c "$WHO"
	lines out '0/3 n2' '1/3 n1' '2/3 n2'
}

test_hosts_and_cpus_for_each_program() {
	two_cpus
	printf 'n2\nn1\n' >hosts
	run 0 gorun -H n2 --cpu-set "$high" -np 1 sh -c "$WHO $CPUS" : --hostfile hosts --cpu-set "$low" -np 2 sh -c "$WHO $CPUS"
	lines out "0/3 n2 $high" "1/3 n2 $low" "2/3 n1 $low"
}

test_cpus_in_order() {
	two_cpus
	run 0 gorun -np 2 --bind-to "user:$high,$low" sh -c "echo \$RANK $CPUS"
	lines out "0 $high" "1 $low"
}

test_memory_policy() {
	local node tell=(awk 'NR == 1 { print $2 }' /proc/self/numa_maps)
	[[ -e /proc/self/numa_maps ]] || missing "a kernel with NUMA"
	node=$(sed -n 's/^Mems_allowed_list:\s*\([0-9]*\).*/\1/p' /proc/self/status)
	run 0 gorun -np 2 -membind "interleave:$node" "${tell[@]}"
	lines out "interleave:$node"{,}
	run 0 gorun -membind "bind:$node" "${tell[@]}"
	lines out "bind:$node"
	run 2 gorun -membind "bind:$node,1023" true
	says err 'may use only'
}

test_line_for_srun() {
	cat >job <<-'END'
		for launcher in srun gorun; do
			DROPPED=1 KEPT=2 $launcher --nodes=2 --ntasks=3 --distribution=cyclic --label -u --kill-on-bad-exit=1 --mpi=none \
				--export=KEPT,SET=3 /bin/sh -c 'echo $SLURM_PROCID $SLURMD_NODENAME $DROPPED $KEPT $SET' >out.$launcher
		done
	END
	run 0 "${SALLOC[@]}" --ntasks-per-node 2 sh -e job
	for file in out.srun out.gorun; do lines $file {'0: 0 n1','1: 1 n2','2: 2 n1'}' 2 3'; done
}

test_goruns_spread_over_the_allocation() {
	cat >job <<-'END'
		for task in 1 2 3 4; do
			gorun -np 1 sh -c 'hostname >host.$0; until [ -e over.$0 ]; do sleep .1; done' $task &
			echo $! >pid.$task
		done
		until [ "$(cat host.* 2>/dev/null | wc -l)" = 4 ]; do sleep .1; done
		task=$(grep -l n2 host.* | head -n 1 | cut -d. -f2)
		touch over.$task
		wait "$(cat pid.$task)"
		gorun -np 1 hostname
		touch over.1 over.2 over.3 over.4
		wait
	END
	run 0 "${SALLOC[@]}" --ntasks-per-node 2 sh job
	cat host.* >hosts
	lines hosts n1 n1 n2 n2
	lines out n2
}
