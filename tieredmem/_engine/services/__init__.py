"""What is built on reads and writes: loads, locks, background jobs, sweeping and scrubbing."""
