//! The .NET layout, word by word. The `dotnet` suite shows it to a real runtime.

use underpin_objforge::dotnet::{Class, Error, Region, TypeHandle};

const HANDLE: TypeHandle = TypeHandle(0x7000);

#[test]
fn objects_strings_and_arrays_lie_end_to_end_over_dirty_words() {
    let mut words = [u64::MAX; 13];
    let start = words.as_ptr().addr() as u64;
    let mut region = Region::new(&mut words);
    let object = region.object(Class { handle: HANDLE, size: 32 }).unwrap();
    object.set(12, 5_i32).unwrap();
    object.set(16, Some(region.string(HANDLE, "ab").unwrap())).unwrap();
    region.array(HANDLE, &[1_u8, 2]).unwrap();
    assert_eq!((object.get::<i32>(12), region.segment().len()), (Ok(5), 96));

    let object = [0, 0x7000, 5 << 32, start + 40];
    let string = [0, 0x7000, 0x0062_0061_0000_0002, 0];
    let array = [0, 0x7000, 2, 0x0201];
    assert_eq!(words[..], [&object[..], &string, &array, &[u64::MAX]].concat());
}

#[test]
fn bad_descriptions_and_offsets_are_errors() {
    let mut words = [0; 4];
    let mut region = Region::new(&mut words);
    let mut refused = |handle, size| region.object(Class { handle, size }).unwrap_err();
    assert_eq!(refused(HANDLE, 16), Error::Size(16));
    assert_eq!(refused(HANDLE, 28), Error::Size(28));
    assert_eq!(refused(TypeHandle(0), 24), Error::Handle(TypeHandle(0)));
    assert!(matches!(refused(HANDLE, 40), Error::Full { needed: 40, remaining: 32, .. }));

    let object = region.object(Class { handle: HANDLE, size: 24 }).unwrap();
    for offset in [0, 4, 9, 16, usize::MAX - 3] {
        let message = format!("the 4 bytes at offset {offset} are not a field of the object");
        assert_eq!(object.set(offset, 1_i32).unwrap_err().to_string(), message);
    }
}
