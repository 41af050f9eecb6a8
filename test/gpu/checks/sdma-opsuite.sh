# shellcheck shell=bash
# Every operation against a serial reference, bit for bit.
for route in staged peer; do
	for placement in plugin rank; do
		gorun -np 3 --backend sdma --share-devices --backend-opt route=$route --placement $placement bin/opsuite -rank-order
	done
done
