package bindings_test

import (
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"github.com/gorun-hpc/gorun/internal/testutil"
)

// slowInBed skips the test unless tests are long, and returns the test bed, from which nothing can be reached.
func slowInBed(t *testing.T) string {
	t.Helper()
	if !testutil.Long() {
		t.Skip("make test-long runs it")
	}
	bed := filepath.Join(testutil.Root(t), "test/bed/bed")
	if lacking, err := exec.Command(bed, "--check").Output(); err != nil {
		testutil.Missing(t, strings.TrimSpace(string(lacking)))
	}
	return bed
}

func TestTasksOfSrunOnTwoNodes(t *testing.T) {
	bed := slowInBed(t)
	python := installWheel(t, "torch") + "/python"
	environ := append([]string{"MASTER_ADDR=n1", "MASTER_PORT=29500", "GORUN_TOKEN=of-the-tests"}, clean...)
	script := filepath.Join(testutil.Root(t), "test/bindings/testdata/tasks.py")
	testutil.Command{Env: environ}.Run(t, bed, "srun", "-N", "2", "-n", "3", python, script).
		Want(0, `n1 has \[6\]`, `n2 has \[6\]`)
}

func TestFrameworkExamples(t *testing.T) {
	bed := slowInBed(t)
	gorun := installWheel(t, "frameworks") + "/gorun"
	for _, name := range []string{"trainer", "accelerate", "lightning"} {
		t.Run(name, func(t *testing.T) {
			twoRanksFollowOne(t, bed, "trained on 2 ranks over gorun", func(ranks string) []string {
				return []string{gorun, "--nproc-per-node", ranks, frameworkExample(t, name)}
			})
		})
	}
}

func TestJAXExample(t *testing.T) {
	bed := slowInBed(t)
	gorun, python := testutil.GorunPath(t), testutil.Peer(t, "jax/bin/python")
	twoRanksFollowOne(t, bed, "trained on 2 ranks", func(ranks string) []string {
		return []string{gorun, "-np", ranks, python, frameworkExample(t, "jax")}
	})
}

func frameworkExample(t *testing.T, name string) string {
	return filepath.Join(testutil.Root(t), "examples/python/with_"+name+".py")
}

// twoRanksFollowOne compares the losses of a program that divides the same batches among any number of ranks.
func twoRanksFollowOne(t *testing.T, bed, summary string, launch func(ranks string) []string) {
	t.Helper()
	train := func(ranks string) testutil.Result {
		inBed := append([]string{bed, "--no-slurm", "--nodes", "1"}, launch(ranks)...)
		return testutil.Command{Env: clean}.Run(t, inBed...)
	}
	sameLosses(t, losses(t, train("2").Want(0, summary).Stdout), losses(t, train("1").Want(0).Stdout))
}
