package main

import (
	"math"
	"math/rand/v2"
)

// The network has one hidden layer of tanh units. Each unit's weights are those
// of its inputs, then its bias, then that of its output.
const (
	inputs      = 4
	units       = 32
	unitWeights = inputs + 2
	weightCount = units * unitWeights
)

func randomWeights(seed uint64) []float32 {
	random := rand.New(rand.NewPCG(seed, 0))
	weights := make([]float32, weightCount)
	for i := range weights {
		weights[i] = 0.3 * float32(random.NormFloat64())
	}
	return weights
}

// sample returns example i of a step's batch, whichever rank asks.
func sample(step, i int) (x [inputs]float32, y float32) {
	random := rand.New(rand.NewPCG(uint64(step), uint64(i)))
	for j := range x {
		x[j] = 2*random.Float32() - 1
	}
	return x, float32(math.Sin(float64(2*x[0]))) + x[1]*x[2] - x[3]/2
}

// backpropagate adds one example's gradient to gradient, and returns its loss.
func backpropagate(weights, gradient []float32, x [inputs]float32, y float32) float32 {
	var activations [units]float32
	miss := -y
	for unit := range units {
		w := weights[unit*unitWeights:]
		sum := w[inputs]
		for j, value := range x {
			sum += w[j] * value
		}
		activations[unit] = float32(math.Tanh(float64(sum)))
		miss += w[inputs+1] * activations[unit]
	}
	for unit, activation := range activations {
		w, g := weights[unit*unitWeights:], gradient[unit*unitWeights:]
		slope := miss * w[inputs+1] * (1 - activation*activation)
		for j, value := range x {
			g[j] += slope * value
		}
		g[inputs] += slope
		g[inputs+1] += miss * activation
	}
	return miss * miss / 2
}
