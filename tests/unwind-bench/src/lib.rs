//! The unwinder's benchmark is in `benches/`.
