# shellcheck shell=bash
# Records the hardware, and checks that gorun finds the GPU and a usable NCCL.
nvidia-smi --query-gpu=name,driver_version --format=csv,noheader || true
gorun doctor
gorun --backend nccl --dry-run true
