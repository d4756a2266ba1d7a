//! What a value needs from a writer. It is a trait so that `Freeze` is the same with and without
//! an allocator.

use super::{Freeze, List, Str};

/// Stores the parts of a value at offsets of a segment of schema `S`.
pub trait Encoder<S> {
    /// Stores plain bytes.
    fn bytes(&mut self, at: usize, bytes: &[u8]);

    /// Stores a link to the writer's object `draft` of a `class`.
    fn link(&mut self, at: usize, class: u32, draft: u32);

    /// Stores a string.
    fn string(&mut self, at: usize, draft: &Str);

    /// Stores a list, and appends its elements.
    fn elements<T: Freeze<S>>(&mut self, at: usize, draft: &List<T>);
}
