# shellcheck shell=bash
# A PyTorch NCCL script that picks its GPU by LOCAL_RANK runs unchanged with more ranks than GPUs.
python3 -c 'import torch' || exit 77
gorun --nproc-per-node $(($(nvidia-smi -L | grep -c ^GPU) + 2)) --share-devices bin/torch_nccl.py
