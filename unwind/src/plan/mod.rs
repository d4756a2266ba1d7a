//! What to do about a frame, worked out from its tables. All of it is safe: an architecture is an
//! [`Abi`] and memory is a [`Thread`], so a 64-bit host can test any architecture.

pub(crate) mod abi;
#[cfg(any(test, fuzzing))]
pub(crate) mod check;
mod columns;
mod evaluate;
mod expression;
mod prologue;
mod recipe;
#[cfg(test)]
mod tests;
mod verdict;

pub(crate) use abi::Abi;
pub(crate) use columns::Columns;
pub(crate) use evaluate::evaluate;
pub(crate) use expression::Thread;
pub(crate) use prologue::usual_recipe;
pub(crate) use recipe::{Recipe, WayOut};
pub(crate) use verdict::Verdict;
