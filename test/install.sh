#!/bin/bash
# Installs gorun outside the checkout: from the tarball, the wheel and the git URL of HEAD. Each then runs a Go, an
# Open MPI and a PyTorch job as an ordinary user, who sees no libpmix but Open MPI's own.
# Usage, as root: test/install.sh TARBALL WHEEL, or make test-install.
set -euo pipefail

tarball=$(realpath "${1:?usage: test/install.sh TARBALL WHEEL}") wheel=$(realpath "${2:?name a wheel too}")
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
peers=${GORUN_PEERS:-$repository/build/peers}
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"

confine=(bwrap --dev-bind / /)
for library in $(ldconfig -p | awk '/libpmix\.so/ { print $NF }' | xargs -r realpath | sort -u); do
	confine+=(--ro-bind /dev/null "$library")
done
confine+=(setpriv --reuid=65534 --regid=65534 --clear-groups env -i HOME=/nonexistent GLOO_SOCKET_IFNAME=lo)

# expect PATTERN COMMAND... passes if the user's command succeeds and prints a line that matches.
expect() {
	local pattern=$1 output
	shift
	if output=$(timeout 300 "${confine[@]}" PATH="$path:/usr/bin:/bin" "$@" 2>&1) && grep -Eq -- "$pattern" <<<"$output"; then
		echo "ok: $source: $*"
	else
		printf 'FAILED: %s: wanted success and /%s/ from %s, and got:\n%s\n' "$source" "$pattern" "$*" "$output" >&2
		exit 1
	fi
}

mkdir tarball
tar -xzf "$tarball" -C tarball --strip-components=1
cp tarball/libexec/gorun/examples/allreduce go-job
cat >mpi-job.c <<'END'
#include <mpi.h>
#include <stdio.h>
int main(void) {
	int sum = 1;
	MPI_Init(NULL, NULL);
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	printf("sum %d\n", sum);
	return MPI_Finalize();
}
END
OMPI_CC=cc "$peers/ompi5/bin/mpicc" -o mpi-job mpi-job.c
cat >torch_job.py <<'END'
import sys, torch, torch.distributed as dist
if sys.argv[1] == "gorun":
    import gorun.torch
dist.init_process_group(sys.argv[1])
dist.all_reduce(total := torch.ones(1))
print(f"sum {total.item()}")
dist.destroy_process_group()
END
echo 'import sys; print(sys.argv[1:])' >arguments.py

for source in tarball wheel git; do
	path=$scratch/$source/bin backend=gorun
	if [ $source = tarball ]; then
		path=$path:$peers/torch/bin backend=gloo
	else
		"$peers/torch/bin/python" -m venv --system-site-packages --without-pip $source
		package=$wheel
		[ $source = git ] && package="git+file://$repository@$(git -C "$repository" rev-parse HEAD)#subdirectory=bindings/python"
		$source/bin/python -m pip install --quiet --no-index --no-build-isolation "$package"
		expect '^same$' python -c 'import gorun, importlib.metadata as m; print(gorun.__version__ == m.version("gorun") and "same")'
		expect "^\['--local-rank=0', '--use-env'\]" python -m gorun.launch --nproc_per_node=1 arguments.py --use-env
		expect "^\['a'\]" python -m gorun.launch --use_env arguments.py a
	fi
	$source/bin/gorun shims $source/shims
	path=$scratch/$source/shims:$path
	expect '^rank 1 of 2: .* right' gorun -np 2 --backend shm --placement plugin ./go-job
	expect 'sum 2\.0' torchrun --nproc-per-node 2 torch_job.py $backend
	expect '^sum 3$' mpirun -np 3 --oversubscribe ./mpi-job
	path=$path:$peers/ompi5/bin
	expect '^sum 2$' gorun --mpi pmix -np 2 ./mpi-job
done
