"""Gaussian orthant probabilities, at one mean and along lines through that mean."""
