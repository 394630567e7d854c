"""Real servers, a stand-in ZeroGPU scheduler and a browser, for the tests and the benchmarks."""
