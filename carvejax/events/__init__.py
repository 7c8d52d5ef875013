"""Selection events, and the conditional laws that they define."""
