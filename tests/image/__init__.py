"""The container image. `.ci/image` builds it and runs these."""
