//! Builds and links the Underpin run-time files that Cargo cannot make alone.
