# shellcheck shell=bash
# Where the files show several models, gorun takes its list from CUDA. A copy of the
# files with one more GPU stands for such a node, and the list must be nvidia-smi's.
root=$(mktemp -d)
trap 'rm -rf "$root"' EXIT
describe() {
	mkdir -p "$root/dev" "$root/proc/self" "$root/proc/driver/nvidia/gpus/$2"
	printf 'Model: %s\nDevice Minor: %s\n' "$3" "$1" >"$root/proc/driver/nvidia/gpus/$2/information"
	touch "$root/dev/nvidiactl" "$root/dev/nvidia$1"
}
describe 99 0000:00:00.0 'Absent GPU'
while IFS=', ' read -r index address; do
	describe "$index" "${address: -12}" 'Present GPU'
done < <(nvidia-smi --query-gpu=index,pci.bus_id --format=csv,noheader)
cat /proc/self/status >"$root/proc/self/status"

export GORUN_TEST_SYSROOT=$root
gorun doctor | grep 'Present GPU'
diff <(gorun --virtual-local-rank printenv CUDA_VISIBLE_DEVICES | sort) \
	<(nvidia-smi --query-gpu=uuid --format=csv,noheader | sort)
gorun --virtual-local-rank --backend nccl bin/examples/allreduce
