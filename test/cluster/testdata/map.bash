# gorun map in an allocation and at a rendezvous. test/tasks has the rest.
# shellcheck shell=bash disable=SC2016,SC2154

# Each of two tasks waits for the other.
PAIR='echo >>began; until [ $(wc -l <began) -ge 2 ]; do sleep .1; done; hostname'

test_allocation() {
	seq 2 >input
	run 0 "${SALLOC[@]}" gorun map -N 1 -- sh -c "$PAIR" <input
	lines out n1 n2
}

test_rendezvous() {
	seq 2 >input
	local job=(gorun map --nnodes 2 --nproc-per-node 1 --master-addr n1 --master-port "$PORT")
	start n2 on n2 "${job[@]}" --node-rank 1 -- sh -c "$PAIR"
	run 0 on n1 "${job[@]}" --node-rank 0 -- sh -c "$PAIR" <input
	ends n2 0
	lines out n1 n2
	lines out.n2
}
