#!/bin/sh
# A health check for a node with NVIDIA GPUs: gorun --health-check 'examples/check-gpus.sh 8' ...
# It fails if the driver does not answer, if the node shows fewer GPUs than the argument (default 1),
# or if a GPU has had an uncorrected memory error since the driver was loaded.
wanted=${1:-1}

if ! gpus=$(nvidia-smi --query-gpu=pci.bus_id,ecc.errors.uncorrected.volatile.total --format=csv,noheader 2>&1); then
	printf 'nvidia-smi failed: %s\n' "$gpus"
	exit 1
fi

# A GPU without ECC gives N/A in place of a count.
printf '%s\n' "$gpus" | awk -F ', ' -v wanted="$wanted" '
	NF == 2 { found++ }
	NF == 2 && $2 != "0" && $2 !~ /N\/A/ { print "GPU " $1 " has uncorrected memory errors: " $2; bad = 1 }
	END {
		if (found < wanted) { print "found " found + 0 " of " wanted " GPUs"; bad = 1 }
		exit bad
	}'
