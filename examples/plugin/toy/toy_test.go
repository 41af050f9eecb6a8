package toy_test

import (
	"fmt"
	"testing"

	"github.com/gorun-hpc/gorun/plugins/backendtest"

	"example.com/gorun-plugin-toy/toy"
)

func TestConformance(t *testing.T) {
	for _, ranks := range []int{1, 3} {
		t.Run(fmt.Sprint(ranks, " ranks"), func(t *testing.T) {
			backendtest.Run(t, toy.Backend{}, backendtest.Options{Ranks: ranks})
		})
	}
}
