"""Spaces of architectures, and what the tuner's engine needs of one: a domain, kernels and evolution."""
