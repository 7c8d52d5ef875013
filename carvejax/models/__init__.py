"""Likelihoods and loss functions, and their unpenalised fits."""
