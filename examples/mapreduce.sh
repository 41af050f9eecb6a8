#!/bin/bash
# Prints the ten commonest words of some files, which every node must be able to read.
#
#   gorun -np 4 examples/mapreduce.sh docs/*.md
set -euo pipefail
export LC_ALL=C
files=("$@")

# Map: a counter hands out the files, so a quick rank takes more of them.
words() {
	local next
	while next=$(gorun kv add next-file) && ((next <= ${#files[@]})); do
		tr -cs '[:alpha:]' '\n' <"${files[next - 1]}" | tr '[:upper:]' '[:lower:]'
		echo
	done
}
counts=$(words | awk 'NF { n[$1]++ } END { for (word in n) print n[word], word }')

# Reduce: one number by allreduce, and the table by allgather.
total=$(gorun allreduce sum "$(awk '{ sum += $1 } END { printf "%.0f", sum }' <<<"$counts")")
table=$(gorun allgather <<<"$counts" | awk 'NF { n[$2] += $1 } END { for (word in n) print n[word], word }')

if ((GORUN_RANK == 0)); then
	echo "$total words in ${#files[@]} files"
	sort -k1,1nr -k2 <<<"$table" | sed -n 1,10p
fi
