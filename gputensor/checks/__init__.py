"""Small calls that launch every kernel, and the self-check that runs them on a driver we have not tested."""
