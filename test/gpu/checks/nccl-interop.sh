# shellcheck shell=bash
# Graphs, the program's own memory and streams, and aborts.
for placement in rank plugin; do
	gorun -np 2 --backend nccl --share-devices --placement "$placement" bin/interop caller graph abort
done
