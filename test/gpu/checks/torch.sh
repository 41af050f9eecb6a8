# shellcheck shell=bash
# A PyTorch NCCL script runs unchanged. Prints its start-to-exit time beside torchrun's.
python3 -c 'import torch' || exit 77
TIMEFORMAT='%R s'
for _ in $(seq "${TORCH_ROUNDS:-3}"); do
	echo -n "torchrun: "
	time python3 -m torch.distributed.run --nproc-per-node 1 bin/torch_nccl.py
	echo -n "gorun:    "
	time gorun --nproc-per-node 1 bin/torch_nccl.py
done 2>&1
