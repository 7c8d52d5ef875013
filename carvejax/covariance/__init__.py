"""Estimators of the refit's covariance."""
