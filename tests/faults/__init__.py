"""Keeps locks busy while things break, then judges what the workloads recorded. hack/soak runs it."""
