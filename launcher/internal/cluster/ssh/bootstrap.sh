# shellcheck shell=sh
# Runs on another node: finds the coordinator's gorun, or takes a copy, and
# becomes its agent. Arguments: the coordinator's path, its build ID, the name of
# the folder for a copy, and the files of a copy.
path=$1 id=$2 folder=$3
shift 3

run_if_same() {
	if [ -x "$1" ] && [ "$("$1" agent identify 2>/dev/null </dev/null)" = "$id" ]; then
		exec "$1" agent stdio
	fi
}

# own_folder makes a folder, and checks that no other user could have filled it.
own_folder() {
	# shellcheck disable=SC3067 # dash, bash, ksh and busybox all have -O
	(umask 077 && mkdir -p "$1") 2>/dev/null && [ -O "$1" ] && [ ! -h "$1" ] && [ -w "$1" ]
}

# receive reads a size and that many bytes into a file. Nodes that share a home
# folder may do so at once, so each writes a file of its own and renames it.
receive() {
	echo "gorun-bootstrap:send ${1##*/}"
	read -r size && part=$(mktemp "$1.XXXXXX") || return
	if head -c "$size" >"$part" && [ "$(wc -c <"$part")" -eq "$size" ] && chmod 700 "$part"; then
		mv -f "$part" "$1"
	else
		rm -f "$part"
		return 1
	fi
}

unset GORUN_COPY_DIR
run_if_same "$path"
for cache in "${XDG_CACHE_HOME:-${HOME:-/dev/null}/.cache}/gorun" "${TMPDIR:-/tmp}/gorun-$(id -u)"; do
	own_folder "$cache" || continue
	own_folder "$cache/$folder" || continue
	export GORUN_COPY_DIR="$cache/$folder" # goes on the ranks' PATH
	run_if_same "$cache/$folder/gorun"
	# A whole copy that does not run is on a file system that forbids programs.
	[ -e "$cache/$folder/gorun" ] && continue
	echo "gorun-bootstrap:machine $(uname -sm)"
	read -r _ || exit
	for name; do
		receive "$cache/$folder/$name" || exit
	done
	run_if_same "$cache/$folder/gorun"
done
echo "gorun is not at $path, and no folder here can hold and run a copy: install it there, or set XDG_CACHE_HOME at login" >&2
exit 1
