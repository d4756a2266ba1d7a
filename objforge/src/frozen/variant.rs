//! The layout of an enum's variants, which `offset_of!` cannot give on stable Rust.

use core::alloc::Layout;

/// The offset of the last of `parts` in a `repr(C)` struct of them all.
pub const fn offset_of_last(mut parts: &[Layout]) -> usize {
    let (mut offset, mut end) = (0, 0_usize);
    while let [part, rest @ ..] = parts {
        offset = end.next_multiple_of(part.align());
        (end, parts) = (offset + part.size(), rest);
    }
    offset
}

/// Fails unless `T` is as large and as aligned as a union of these `variants`, each of which is a tag and fields.
/// Another macro may have changed the enum's `repr` after the derive read it.
pub const fn assert_enum_layout<T>(mut variants: &[&[Layout]]) {
    let (mut size, mut align) = (0, 1);
    while let [parts @ [.., last], rest @ ..] = variants {
        let end = offset_of_last(parts) + last.size();
        let mut parts = *parts;
        while let [part, others @ ..] = parts {
            (align, parts) = (if part.align() > align { part.align() } else { align }, others);
        }
        (size, variants) = (if end > size { end } else { size }, rest);
    }
    let is_same = align == align_of::<T>() && size.next_multiple_of(align) == size_of::<T>();
    assert!(is_same, "the enum's layout changed");
}
