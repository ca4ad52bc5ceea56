"""The experiments of the papers behind `tuner.methods`, one command each: `python -m benchmarks.talks.NAME`."""
