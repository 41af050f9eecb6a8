# shellcheck shell=bash
# What the probe costs a training step over NCCL.
python3 -c 'import torch' || exit 77
python3 bin/step.py --gorun gorun --backend nccl --rounds "${ROUNDS:-5}"
