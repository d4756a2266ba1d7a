//! Tests of `underpin-cxxabi`, in `tests/`. Its benchmark is in `benches/`.
