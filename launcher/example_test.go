package launcher_test

import (
	"context"
	"errors"
	"fmt"
	"log"
	"os"
	"time"

	"github.com/gorun-hpc/gorun/launcher"
)

func Example() {
	job := launcher.Command(4, "sh", "-c", `sum=$(gorun allreduce sum $RANK); [ $RANK != 0 ] || echo "sum $sum"`)
	job.Stdout, job.Timeout = os.Stdout, time.Minute
	result, err := job.Run(context.Background())
	if err != nil {
		log.Fatal(err)
	}
	fmt.Println(len(result.Ranks), "ranks", result.Ranks[0].Outcome)
	// Output:
	// sum 6
	// 4 ranks succeeded
}

func ExampleExitError() {
	job := launcher.Command(4, "sh", "-c", `[ $RANK != 2 ] || exit 7; exec sleep 600`)
	_, err := job.Run(context.Background())
	if failure, ok := errors.AsType[*launcher.ExitError](err); ok {
		fmt.Println("rank", failure.Rank, "exited with", failure.Code)
	}
	// Output: rank 2 exited with 7
}
