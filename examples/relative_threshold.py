"""A new selector: every column whose pilot score is within a fraction of the largest."""

import jax.numpy as jnp
import numpy as np

import carvejax as cj


class RelativeThreshold(cj.ScoreSelector):
    def __init__(self, fraction):
        self.fraction = np.asarray(fraction, float)

    def select_from_scores(self, scores):
        return abs(scores) >= self.fraction * abs(scores).max()

    def compute_margins(self, scores, observed_scores, selected_mask):
        # With the observed signs and the observed winner held fixed, each size is linear in the scores.
        sizes = jnp.sign(observed_scores) * scores
        largest = sizes[abs(observed_scores).argmax()]
        cutoff = self.fraction * largest
        if_selected = jnp.stack([sizes - cutoff, largest - sizes])
        if_not_selected = jnp.stack([cutoff - scores, cutoff + scores])
        return jnp.where(selected_mask, if_selected, if_not_selected)


if __name__ == "__main__":
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 30))
    Y = X[:, :1] - X[:, 1:2] + rng.normal(size=(200, 100))
    print(cj.carve_lasso(X, Y[:, 0], selector=RelativeThreshold(0.6)))
    print(cj.carve_lasso_batch(X, Y, selector=RelativeThreshold(0.6)).summary())
    print(cj.simulate.study(cj.simulate.Lasso(200, 30, selector=RelativeThreshold(0.6))))
