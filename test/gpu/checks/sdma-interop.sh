# shellcheck shell=bash
# A program's own memory, stream and graph, in both placements.
for route in staged peer; do
	for placement in plugin rank; do
		gorun -np 2 --backend sdma --share-devices --backend-opt route=$route --placement $placement bin/interop caller default-stream graph abort
	done
done
