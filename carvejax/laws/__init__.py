"""Conditional laws of an estimate given selection, and what they give: pivots, intervals, estimates."""
