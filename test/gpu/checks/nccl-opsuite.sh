# shellcheck shell=bash
# Every operation against a serial reference.
for placement in plugin rank; do
	gorun -np 2 --backend nccl --share-devices --placement "$placement" bin/opsuite
done
