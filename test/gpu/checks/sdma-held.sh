# shellcheck shell=bash
# The staged route needs no SM.
gorun -np 2 --backend sdma --share-devices --backend-opt route=staged bin/sdma-scenarios held
