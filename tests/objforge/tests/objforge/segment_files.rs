//! Saving, reading and mapping segments.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::thread;

use crate::support::zoo;
use underpin_objforge::frozen::{self, Bytes, Error, Mapping};
use xtask::paths::Scratch;

#[test]
fn mappings_at_two_addresses_agree_and_outlive_a_later_save() {
    let scratch = Scratch::new("segment");
    let path = scratch.join("zoo.seg");
    frozen::save(&path, &zoo::sample()).unwrap();
    // SAFETY: only `save` touches the file.
    let [first, second] = [(); 2].map(|()| unsafe { Mapping::open(&path) }.unwrap());
    frozen::save(&path, b"").unwrap();

    assert_ne!(first.as_ptr(), second.as_ptr());
    assert_eq!(zoo::tour(&first).unwrap(), zoo::tour(&zoo::sample()).unwrap());
    assert_eq!(zoo::tour(&first), zoo::tour(&second));
    // SAFETY: as above.
    let empty = unsafe { Mapping::open(&path) }.unwrap();
    assert!(matches!(zoo::tour(&empty), Err(Error::Truncated { length: 0, needed: 44, .. })));
}

#[test]
fn reader_never_sees_half_a_save() {
    let scratch = Scratch::new("segment");
    let path = scratch.join("file");
    let versions = [vec![1; 300_000], vec![2; 200_000]];
    frozen::save(&path, &versions[0]).unwrap();
    thread::scope(|scope| {
        let save = |version| (0..10).for_each(|_| frozen::save(&path, version).unwrap());
        let savers = versions.each_ref().map(|version| scope.spawn(move || save(version)));
        while !savers.iter().all(|saver| saver.is_finished()) {
            assert!(versions.contains(&Bytes::read(&path).unwrap().to_vec()));
        }
    });
    assert_eq!(fs::read_dir(&*scratch).unwrap().count(), 1);
}

#[test]
fn save_keeps_permissions_and_symbolic_links() {
    let scratch = Scratch::new("segment");
    let (file, link) = (scratch.write("file", "old"), scratch.join("link"));
    fs::set_permissions(&file, Permissions::from_mode(0o640)).unwrap();
    symlink(&file, &link).unwrap();
    frozen::save(&link, b"new").unwrap();
    assert!(link.is_symlink());
    assert_eq!(fs::read(&file).unwrap(), b"new");
    assert_eq!(fs::metadata(&file).unwrap().permissions().mode() & 0o777, 0o640);
}

#[test]
fn failures_name_the_file_and_leave_nothing_behind() {
    let scratch = Scratch::new("segment");
    // The temporary file can be written, and then cannot take this name.
    let too_long = scratch.join("x".repeat(300));
    for path in [too_long, scratch.join("missing/file"), scratch.to_path_buf()] {
        for error in [frozen::save(&path, b"new").unwrap_err(), Bytes::read(&path).unwrap_err()] {
            assert!(error.to_string().starts_with(&format!("{path:?}: ")), "{error}");
        }
    }
    assert_eq!(fs::read_dir(&*scratch).unwrap().count(), 0);
}
