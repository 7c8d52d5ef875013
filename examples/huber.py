"""A new model: robust regression with Huber's loss. Its scores and information come from autodiff."""

import jax.numpy as jnp
import numpy as np

import carvejax as cj


class Huber(cj.Model):
    """Squared error up to `delta`, in the units of y, and absolute error beyond."""

    def __init__(self, delta):
        self.delta = np.asarray(delta, float)

    def compute_loss(self, eta, outcome):
        residuals = outcome.y - eta
        is_inlier = jnp.abs(residuals) <= self.delta
        losses = jnp.where(is_inlier, residuals**2 / 2, self.delta * (jnp.abs(residuals) - self.delta / 2))
        return outcome.weights @ losses


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    Y = X[:, :1] - X[:, 1:2] + rng.standard_t(2, size=(200, 100))
    print(cj.carve_lasso(X, Y[:, 0], family=Huber(1.5)))
    print(cj.carve_lasso_batch(X, Y, family=Huber(1.5)).summary())
    print(cj.simulate.study(cj.simulate.Lasso(200, 30, errors="mixture", family=Huber(1.0))))
