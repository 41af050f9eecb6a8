// Package placement compares where gorun puts ranks with where the real Hydra and Open MPI do.
package placement

import (
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// The hosts are loopback addresses, which need no name server and which no launcher takes for its own machine.
var addresses = strings.NewReplacer("@a", "127.0.9.1", "@b", "127.0.9.2", "@c", "127.0.9.3")

var files = map[string]string{
	"where":    "#!/bin/sh\nprintf '\\n%s\\n' \"${OMPI_COMM_WORLD_RANK:-$PMI_RANK} $HOSTNAME\"\n",
	"bare":     "@a\n@b\n@c\n",
	"repeats":  "@a\n@a\n@b\n@a\n@c\n@b\n",
	"colons":   "@a:2\n@b\n@a\n",
	"slots":    "@a slots=2\n@b slots=3\n",
	"ranks":    "rank 0=@b slot=0\nrank 1=@a slot=0\nrank 2=@b slot=0\n",
	"relative": "rank 0=+n2 slot=0\nrank 1=+n0 slot=0\n",
	"mixed":    "@a slots=1\n@b\n@c slots=1\n",
}

// In the tables, variables come first, and ./where follows the last flag.
var (
	hydraCases = []string{
		"-f repeats", "-n 9 -f repeats", "-n 2 -f repeats", "-n 7 -ppn 2 -f repeats", "-ppn 1 -f repeats",
		"-n 5 -f bare", "-n 5 -ppn 1 -f bare", "-n 6 -f colons", "-n 4 -machinefile bare", "-n 4 -host @a,@b",
		"-n 5 -hosts @a,@b,@a", "-n 7 -hosts @a:2,@b:2", "-hosts @a,@b -n 3 ./where : -n 2", "-f bare ./where :",
		"HYDRA_HOST_FILE=repeats -n 7",
	}
	openMPICases = []string{
		"-H @a:2,@b", "-np 3 -H @a,@b,@a", "-np 4 --hostfile slots", "-np 2 --hostfile bare", "-np 3 --hostfile mixed",
		"-H @b,@a --hostfile slots", "-np 3 -N 2 -H @a:4,@b:4", "-np 5 -H @a:3,@b:3 --rank-by node",
		"-np 4 -H @a:1,@b:2,@c:2 --map-by node", "-np 9 -H @a:1,@b:4 --map-by node --oversubscribe",
	}
	// These hold for one release, because the other has other variables or does otherwise.
	openMPI4Cases = []string{
		"-np 5 -H @a,@b,@c --oversubscribe", "-np 8 --hostfile slots --oversubscribe",
		"--oversubscribe -H @a:2,@b ./where :", "--oversubscribe -H @a,@b -np 2 ./where : -np 3",
		"OMPI_MCA_rmaps_base_mapping_policy=node -np 4 --hostfile slots", "OMPI_MCA_orte_default_hostfile=bare -np 2",
		"-rf ranks", "-np 5 --hostfile repeats --mca rmaps seq", "-H @a -np 1 ./where : -H @b,@c -np 2",
		"-H @a:2,@b:2 -np 1 ./where : -H @a:2,@b:2 -np 2",
	}
	openMPI5Cases = []string{
		"-np 4 -H @a:3,@b:3 --map-by node --rank-by slot", "--rankfile relative -H @a,@b,@c",
		"--hostfile repeats --map-by seq", "--hostfile slots --map-by seq",
		"PRTE_MCA_rmaps_default_mapping_policy=node -np 4 --hostfile slots",
	}
)

func TestHydra4(t *testing.T) { compareHydra(t, testutil.Program(t, "mpiexec.hydra")) }
func TestHydra5(t *testing.T) { compareHydra(t, testutil.Peer(t, "mpich5/bin/mpiexec")) }

func compareHydra(t *testing.T, peer string) {
	compare(t, peer, "mpiexec", "-localhost 127.0.0.1 -launcher ssh -launcher-exec $RSH", hydraCases)
}

func TestOpenMPI4(t *testing.T) {
	// Daemons that share a machine must not share its topology in memory.
	const flags = "--mca rtc ^hwloc --mca oob_tcp_if_include lo " +
		"--mca plm_rsh_agent $RSH --mca plm_rsh_no_tree_spawn 1"
	compare(t, testutil.Program(t, "mpirun.openmpi"), "mpirun", flags, slices.Concat(openMPICases, openMPI4Cases))
}

func TestOpenMPI5(t *testing.T) {
	// Its daemons do not talk over loopback, so it only shows its map.
	const flags = "--do-not-launch --display map --bind-to none"
	compare(t, testutil.Peer(t, "ompi5/bin/mpirun"), "mpirun", flags, slices.Concat(openMPICases, openMPI5Cases))
}

// compare runs each case under the peer, and has gorun, under the given name, plan the same command.
func compare(t *testing.T, peer, name, flags string, cases []string) {
	t.Parallel()
	dir := t.TempDir()
	for file, text := range files {
		if err := os.WriteFile(filepath.Join(dir, file), []byte(addresses.Replace(text)), 0o700); err != nil {
			t.Fatal(err)
		}
	}
	gorun := filepath.Join(dir, name)
	if err := os.Symlink(testutil.GorunPath(t), gorun); err != nil {
		t.Fatal(err)
	}
	for _, c := range cases {
		command := addresses.Replace(c) + " ./where"
		want := places(run(t, dir, peer, strings.ReplaceAll(flags, "$RSH", testutil.FakeSSH(t))+" "+command))
		got := places(run(t, dir, gorun, "--dry-run "+command))
		if got != want || want == "" {
			t.Errorf("%s:\ngorun: %s\n peer: %s", c, got, want)
		}
	}
}

// run gives a launcher the words of a line, of which those like NAME=VALUE are variables, and returns its output.
func run(t *testing.T, dir, launcher, line string) string {
	t.Helper()
	command, args := testutil.Command{Dir: dir, OnlyEnv: true}, []string{launcher}
	command.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "TMPDIR=" + dir, "NODE_TMP=" + dir,
		"OMPI_ALLOW_RUN_AS_ROOT=1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
	}
	for word := range strings.FieldsSeq(line) {
		if strings.Contains(word, "=") {
			command.Env = append(command.Env, word)
		} else {
			args = append(args, word)
		}
	}
	return command.Run(t, args...).Want(0).Stdout
}

// placeLine matches a line of ./where or of gorun's table, or a host or a rank in Open MPI's map.
var placeLine = regexp.MustCompile(`(?m)^(\d+) +(127\S+)|Data for node: (\S+)|Process rank: (\d+)`)

// places lists each rank's host in a launcher's output, in order of rank.
func places(output string) string {
	hosts := map[int]string{}
	var host string
	for _, match := range placeLine.FindAllStringSubmatch(output, -1) {
		if named := match[2] + match[3]; named != "" {
			host = named
		}
		if rank, err := strconv.Atoi(match[1] + match[4]); err == nil {
			hosts[rank] = host
		}
	}
	var list strings.Builder
	for _, rank := range slices.Sorted(maps.Keys(hosts)) {
		fmt.Fprintf(&list, "%d@%s ", rank, hosts[rank])
	}
	return list.String()
}
