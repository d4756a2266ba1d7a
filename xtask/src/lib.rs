//! Fixtures, suites, benchmarks and the dist tree.
