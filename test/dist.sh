#!/bin/bash
# Uses the tarball of make dist as a newcomer would: unpacked elsewhere, with
# nothing of the checkout on PATH. Programs are built against a clone of HEAD.
# Usage: test/dist.sh TARBALL, or make test-dist.
set -euo pipefail

tarball=$(realpath "${1:?usage: test/dist.sh TARBALL}")
repository=$(git -C "$(dirname "$0")" rev-parse --show-toplevel)
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT
chmod 755 "$scratch"
cd "$scratch"

# expect WHAT PATTERN COMMAND... passes if the command succeeds and prints a line that matches.
expect() {
	local what=$1 pattern=$2 output
	shift 2
	if output=$(timeout 120 "$@" 2>&1) && grep -Eq -- "$pattern" <<<"$output"; then
		echo "ok: $what"
	else
		printf 'FAILED: %s: wanted success and /%s/ from %s, and got:\n%s\n' "$what" "$pattern" "$*" "$output" >&2
		exit 1
	fi
}

prefix="$scratch/some where"
mkdir "$prefix"
tar -xzf "$tarball" -C "$prefix" --strip-components=1
unset GORUN_PLUGIN_PATH
export PATH="$prefix/bin:$PATH"
demo="$prefix/libexec/gorun/examples/allreduce"

glibc=$(find "$prefix"/{bin,lib,libexec} -type f -exec readelf -V {} \; 2>/dev/null | grep -o 'GLIBC_2[0-9.]*' | sort -V | tail -n 1)
expect "glibc 2.28 suffices for $glibc" '^GLIBC_2\.(1?[0-9]|2[0-8])(\.|$)' echo "$glibc"
expect 'the version' '^gorun [^ ]+ \(go' gorun --version
expect 'the demo' '^rank 7 of 8: .* right' gorun -np 8 "$demo"
expect 'the demo in plugin processes' '^rank 1 of 2: .* right' gorun -np 2 --backend shm --placement plugin "$demo"
expect 'the plugins are found' '^nccl ' gorun plugin list
expect 'the probe for NCCL is found' 'libexec/gorun/gorun-probe-nccl.so$' gorun -np 1 printenv NCCL_PROFILER_PLUGIN
expect 'the torchrun link' '^1$' "$prefix/libexec/gorun/compat/torchrun" --nproc-per-node 2 printenv RANK
expect 'the mpirun link' '^1$' "$prefix/libexec/gorun/compat/mpirun" -np 2 printenv OMPI_COMM_WORLD_RANK
expect 'the man page' 'stream\\-policy' cat "$prefix/share/man/man1/gorun.1"
# shellcheck disable=SC2016 # the inner shell expands these
expect 'completion in bash' '^--stream-policy$' bash -c \
	'source "$1"; COMP_WORDS=(gorun --stream-p) COMP_CWORD=1; _gorun gorun; echo "${COMPREPLY[@]}"' _ "$prefix/share/bash-completion/completions/gorun"
if [ "$(id -u)" = 0 ]; then
	expect 'the demo as another user' '^rank 7 of 8: .* right' setpriv --reuid=65534 --regid=65534 --clear-groups gorun -np 8 --backend shm --placement plugin "$demo"
fi

if [ -e "$repository/include/gorun.h" ]; then
	printf '#include <gorun.h>\nint main(void) { return 0; }\n' >empty.c
	# pkg-config escapes the space in the path, as for a shell.
	flags=$(PKG_CONFIG_PATH="$prefix/lib/pkgconfig" pkg-config --cflags --libs gorun)
	eval "cc -o empty empty.c -Wl,--no-as-needed $flags"
	expect 'a C program links the library' 'some where/lib.*libgorun' env LD_LIBRARY_PATH="$prefix/lib" ldd ./empty
fi

gorun plugin new acme >/dev/null
(cd acme && go mod tidy -diff && CGO_ENABLED=0 go build -trimpath)
expect 'a new plugin builds against the installed source' ' 0 failed' gorun plugin check --only allreduce acme/gorun-plugin-acme

git clone -q "$repository" clone
mkdir program plugins
cp clone/examples/allreduce/main.go program
(
	cd program
	go mod init example.com/program 2>/dev/null
	go mod edit -require github.com/gorun-hpc/gorun@v0.0.0 -replace github.com/gorun-hpc/gorun=../clone
	CGO_ENABLED=0 go build -mod=mod -trimpath -o program .
)
expect 'a program built against a clone' '^rank 2 of 3: .* right' gorun -np 3 program/program

cp -r clone/examples/plugin vendor-plugin
(
	cd vendor-plugin
	go mod edit -replace github.com/gorun-hpc/gorun=../clone
	CGO_ENABLED=0 go build -trimpath -o ../plugins/gorun-plugin-toy .
)
export GORUN_PLUGIN_PATH="$scratch/plugins"
expect 'the example plugin passes its check' ' 0 failed' gorun plugin check -np 2 plugins/gorun-plugin-toy
expect 'the program runs on it' 'right \(backend toy' gorun --backend toy program/program
