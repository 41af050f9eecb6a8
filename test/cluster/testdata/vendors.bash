# Vendor communicators that span nodes, on test doubles with two devices a node.
# shellcheck shell=bash

suite_passes_on() {
	local variables
	mapfile -t variables <<<"$2"
	run 0 env "${variables[@]}" "${SALLOC[@]}" gorun -np 3 --backend "$1" "$ROOT/build/opsuite" -rounds 1 -steps 10 -max-count 1000
	says out "^ok.*$1"
}

test_nccl() { suite_passes_on nccl "$NVIDIA_DOUBLE"; }
test_hccl() { suite_passes_on hccl "$ASCEND_DOUBLE"; }
