"""Fits a line with JAX, with the data divided among the ranks. gorun starts them, and the collectives are JAX's own.

gorun -np 2 python examples/python/with_jax.py
"""

import os

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec


@jax.jit
def step(weights: jax.Array, x: jax.Array) -> tuple[jax.Array, jax.Array]:
    loss, gradient = jax.value_and_grad(lambda w: ((x @ w - x[:, :4].sum(1)) ** 2).mean())(weights)
    return weights - 0.1 * gradient, loss


def main() -> None:
    jax.distributed.initialize(
        coordinator_address=f"{os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}",
        num_processes=int(os.environ["WORLD_SIZE"]),
        process_id=int(os.environ["RANK"]),
        cluster_detection_method="deactivate",
    )
    by_rows = NamedSharding(Mesh(jax.devices(), ("ranks",)), PartitionSpec("ranks"))
    data = np.random.default_rng(0).standard_normal((256, 16), np.float32)
    x, weights = jax.make_array_from_callback(data.shape, by_rows, lambda rows: data[rows]), np.zeros(16, np.float32)
    for number in range(5):
        weights, loss = step(weights, x)
        if jax.process_index() == 0:
            print(f"step {number} loss {float(loss):.6f}")
    if jax.process_index() == 0:
        print(f"trained on {jax.process_count()} ranks")
    jax.distributed.shutdown()


if __name__ == "__main__":
    main()
