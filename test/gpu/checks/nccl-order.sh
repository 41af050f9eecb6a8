# shellcheck shell=bash
# The program's kernels on the default stream, and mismatches that NCCL completes.
for policy in default dedicated multi; do
	for placement in rank plugin; do
		gorun -np 2 --backend nccl --share-devices --placement $placement --stream-policy $policy bin/interop default-stream
	done
done
for mistake in other-reduction other-type crossed; do
	{ ! gorun -np 2 --backend nccl --share-devices bin/interop $mistake; } 2>&1 | grep 'the ranks disagree'
done
