"""`kgen.jit`: traces of library calls, their optimisation, and their replay."""
