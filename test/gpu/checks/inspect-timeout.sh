# shellcheck shell=bash
# --collective-timeout ends a PyTorch job in which a rank skips an NCCL collective, and --trace has those before it.
python3 -c 'import torch' || exit 77
trace=$(mktemp)
trap 'rm -f "$trace"' EXIT
code=0
report=$(gorun --nproc-per-node 3 --share-devices --collective-timeout 5 --grace 1 --trace "$trace" \
	bin/faults.py nccl skipped 2>&1) || code=$?
echo "$report"
[ "$code" = 124 ]
grep -q 'ranks 0-1: .* in NCCL allreduce(5 float32) #1, waiting for rank 2' <<<"$report"
grep '"name":"allreduce","ph":"X"' "$trace"

# gorun's own nccl backend is not counted a second time.
gorun -np 2 --share-devices --backend nccl --trace "$trace" bin/examples/allreduce
grep -q '"name":"allreduce","ph":"X"' "$trace"
if grep '"name":"NCCL"' "$trace"; then exit 1; fi
