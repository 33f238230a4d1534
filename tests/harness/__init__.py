"""What the end-to-end tests, the benchmark and the fault soak share. Use it inside `hack/cluster exec`."""
