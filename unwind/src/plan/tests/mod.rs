//! Rows are checked against `gimli`'s evaluator, and recipes against our general one.

mod expressions;
mod rows;
