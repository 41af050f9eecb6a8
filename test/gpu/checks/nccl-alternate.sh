# shellcheck shell=bash
# Two communicators in turn, and an abort. Run it also with GORUN_NCCL_LIBRARY naming an NCCL before 2.27.
for placement in rank plugin; do
	gorun -np 2 --backend nccl --share-devices --placement "$placement" bin/interop alternate splits abort
done
