//! The check that `-fharden-control-flow-redundancy` makes before a large function returns.

use super::machine;

/// Each block of the function that ran has set its bit in `visited`. It must have a predecessor and a
/// successor that ran too.
///
/// `graph` has those two lists for each block in turn. A list is pairs of a mask and an index into
/// `visited`, and ends with a zero.
///
/// # Safety
///
/// Both arrays are as the compiler made them for that many blocks.
unsafe fn is_consistent(blocks: usize, visited: *const u32, mut graph: *const u32) -> bool {
    // SAFETY: the caller vouches for the arrays.
    unsafe {
        let mut any_of_next_list_ran = || {
            let mut ran = false;
            while *graph != 0 {
                ran |= *graph & *visited.add(*graph.add(1) as usize) != 0;
                graph = graph.add(2);
            }
            graph = graph.add(1);
            ran
        };
        (0..blocks).all(|block| {
            let is_connected = any_of_next_list_ran() & any_of_next_list_ran();
            is_connected || *visited.add(block / 32) >> (block % 32) & 1 == 0
        })
    }
}

helpers! {
    "GCC_14.0.0";
    fn __hardcfr_check(blocks: usize, visited: *const u32, graph: *const u32) {
        if !is_consistent(blocks, visited, graph) {
            machine::trap();
        }
    }
}
