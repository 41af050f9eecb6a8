# shellcheck shell=bash
# gorun bench: a size sweep in each placement, and the overlap sweep.
gorun bench -np 1 --backend nccl -b 8 -e 64M -f 64
gorun bench -np 2 --backend sdma --share-devices --placement rank --op allgather -b 64K -e 256M -f 16
gorun bench -np 2 --share-devices --backend-opt route=staged --overlap --warmup 2 --iters 5
