# shellcheck shell=bash
# CUDA tensors from Python: on a side stream, inside torch.cuda.graph, and under DDP.
python3 -c 'import torch, pytest' || exit 77
export PYTHONPATH=$PWD/bin/python/src${PYTHONPATH:+:$PYTHONPATH} GORUN_LIBRARY=$PWD/bin/libgorun.so
staged=(--backend sdma --backend-opt route=staged)
for backend in "--backend nccl" "${staged[*]}" "--backend sdma --backend-opt route=peer"; do
	# shellcheck disable=SC2086 # each entry is several words
	gorun -np 2 --share-devices --tag-output --timeout 90 $backend -m pytest -q -rs --tb=short bin/python/tests/test_cuda.py
done
gorun -np 2 --share-devices --backend nccl bin/ddp.py --steps 20
gorun -np 2 --share-devices "${staged[@]}" bin/ddp.py --steps 20
gorun -np 2 --share-devices "${staged[@]}" bin/overlap.py
