# shellcheck shell=bash
# gorun's cost over the same NCCL call from plain C, for each placement and stream policy.
gorun -np 1 --backend nccl bin/gpu-overhead
