"""One file per kernel family: when it applies, its configs, and the kernels that it makes."""
