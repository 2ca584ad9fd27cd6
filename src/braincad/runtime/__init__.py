"""What every step needs from the machine: workers, progress, the cache and safe writing."""
