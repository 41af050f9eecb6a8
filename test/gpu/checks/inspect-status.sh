# shellcheck shell=bash
# gorun status names the absent rank in an unchanged PyTorch job over the real NCCL.
python3 -c 'import torch' || exit 77
faults=$PWD/bin/faults.py
work=$(mktemp -d)
cd "$work" || exit
trap 'jobs -p | xargs -r kill; wait; rm -rf "$work"' EXIT
export EXPECT_SECONDS=40
gorun --nproc-per-node 3 --share-devices --no-python named.sh python3 "$faults" nccl \
	skipped gil subgroup ddp transfer straggler side cycle &
expect.sh skipped '^0 .* NCCL allreduce\(5 float32\) #1 +rank 2$' '^1 .* #1 +rank 2$' '^2 .* - +- +-$'
expect.sh gil '^0 .* NCCL allreduce\(6 float32\) #4 +rank 1$' '^1 .* - +- +-$'
expect.sh subgroup '^1 .* NCCL broadcast\(7 float32, root rank 2\) #1 among ranks 1-2 +rank 2$'
expect.sh ddp '^1 .* NCCL allreduce\(8 float32\) #[0-9]+ +rank 0$'
expect.sh transfer '^0 .* NCCL send\(16777216 float32, to rank 1\) #1 +rank 1$'
expect.sh straggler '^rank 1 is a straggler'
expect.sh side '^0 .* Gloo allgather\(1 int64\) #0 +rank 1$'
expect.sh cycle '^0 .* NCCL send\(16777216 float32.* rank 1$' '^2 .* NCCL send\(16777216 float32.* rank 0$'
