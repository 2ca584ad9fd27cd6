"""Neural networks: the only place that imports torch. `weights` imports without it."""
