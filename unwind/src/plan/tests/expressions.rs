use crate::cursor::Bases;
use crate::plan::check::{Scrambled, scramble};
use crate::plan::expression::run;

/// With a CFA of 1000, and registers that hold 10, 11 and 12.
fn value(expression: &[u8]) -> Option<isize> {
    let bases = Bases { text: 0x100, data: 0x200, function: 0x300 };
    run(expression, Some(1000), &bases, &[10, 11, 12], &Scrambled).map(usize::cast_signed)
}

#[test]
fn binary_operations_take_the_top_of_the_stack_as_their_right_operand() {
    let cases = [
        (0x1a, 1),
        (0x1b, -2),
        (0x1c, -10),
        (0x1d, 0),
        (0x1e, -21),
        (0x21, -5),
        (0x22, -4),
        (0x24, -56),
        (0x25, (1 << 61) - 1),
        (0x26, -1),
        (0x27, -6),
        (0x29, 0),
        (0x2a, 0),
        (0x2b, 0),
        (0x2c, 1),
        (0x2d, 1),
        (0x2e, 1),
    ];
    for (operation, expected) in cases {
        // const1s -7, lit3
        assert_eq!(value(&[0x09, 0xf9, 0x33, operation]), Some(expected), "{operation:#x}");
    }
}

#[test]
fn stack_operations_reorder_entries() {
    let after_1_2_3 = |operations: &[u8]| value(&[&[0x31, 0x32, 0x33], operations].concat());
    let (drop, over, pick, swap, rot) = (0x13, 0x14, 0x15, 0x16, 0x17);
    assert_eq!(after_1_2_3(&[over]), Some(2));
    assert_eq!(after_1_2_3(&[pick, 3]), Some(1000));
    assert_eq!(after_1_2_3(&[swap, drop]), Some(3));
    let rotated = [&[rot][..], &[rot, drop], &[rot, drop, drop]].map(after_1_2_3);
    assert_eq!(rotated, [Some(2), Some(1), Some(3)]);
}

#[test]
fn registers_memory_and_encoded_addresses_are_read() {
    assert_eq!(value(&[0x72, 0x7f]), Some(11));
    assert_eq!(value(&[0x06]), Some(scramble(1000) as isize));
    assert_eq!(value(&[0x94, 2]), Some(scramble(1000) as u16 as isize));
    assert_eq!(value(&[0xf1, 0x31, 5, 0x22]), Some(1000 + 0x205));
}

#[test]
fn loop_runs_until_its_counter_is_zero() {
    // lit3; again: swap, plus_uconst 2, swap, lit1, minus, dup, bra again; drop
    let code = [0x33, 0x16, 0x23, 2, 0x16, 0x31, 0x1c, 0x12, 0x28, 0xf6, 0xff, 0x13];
    assert_eq!(value(&code), Some(1006));
}

#[test]
fn bad_expressions_have_no_value() {
    let cases: [(&str, &[u8]); 7] = [
        ("underflow", &[0x22]),
        ("overflow", &[0x30; 64]),
        ("division by zero", &[0x30, 0x1b]),
        ("an endless loop", &[0x2f, 0xfd, 0xff]),
        ("a jump outside", &[0x2f, 1, 0]),
        ("no such register", &[0x73, 0]),
        ("the frame base", &[0x91, 0]),
    ];
    for (fault, expression) in cases {
        assert_eq!(value(expression), None, "{fault}");
    }
}
