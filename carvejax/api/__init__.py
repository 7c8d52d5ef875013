"""The `carve_*` functions. Only this layer turns a status into an exception or a warning."""
