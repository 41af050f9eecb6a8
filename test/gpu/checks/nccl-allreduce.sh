# shellcheck shell=bash
# A program without cgo, through NCCL in plugin processes.
gorun -np 4 --backend nccl --share-devices bin/examples/allreduce
