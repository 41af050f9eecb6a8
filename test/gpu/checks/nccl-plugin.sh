# shellcheck shell=bash
# The conformance suite.
for ranks in 2 4; do
	gorun plugin check -np "$ranks" --share-devices bin/gorun-plugin-nccl
done
