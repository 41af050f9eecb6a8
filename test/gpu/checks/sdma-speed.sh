# shellcheck shell=bash
# Bandwidth against bare copies, and the slowdown of a GEMM loop.
gorun -np 2 --backend sdma --share-devices bin/sdma-bench
