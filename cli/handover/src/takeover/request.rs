//! What `underpin run` asks for, read from the environment.

use alloc::vec::Vec;
use core::ffi::CStr;
use core::ptr;

use super::stack::{Start, string};
use crate::protocol::{FIRST_SETTINGS, LIBRARY, NO_CHILDREN, SETTINGS, SYSTEM_LOADER, TRACE};

pub struct Request {
    /// Where our files are, with a slash at the end.
    pub folder: &'static [u8],
    pub unwinder: &'static CStr,
    /// `LD_AUDIT` without us.
    pub other_auditors: Vec<u8>,
    pub system_loader: bool,
    pub trace: bool,
    /// This is the program that the user named.
    pub is_first: bool,
}

impl Request {
    /// Reads the request, and removes what children must not inherit. There is none if another
    /// auditor has come first, since that one cannot be started twice.
    pub fn take_from(start: &mut Start) -> Option<Self> {
        let auditors = start.variable("LD_AUDIT")?.to_vec().leak();
        let (own, inherited) = split_at_colon(auditors);
        let folder = own.strip_suffix(LIBRARY.as_bytes())?;
        let others = auditors.split(|&byte| byte == b':');
        let others = others.filter(|it| !it.is_empty() && !it.ends_with(LIBRARY.as_bytes()));

        let first = start.variable(FIRST_SETTINGS).map(<[u8]>::to_vec);
        let settings = first.as_deref().or(start.variable(SETTINGS)).unwrap_or_default();
        let (words, unwinder) = split_at_colon(settings);
        let has = |word: &str| words.split(|&byte| byte == b',').any(|it| it == word.as_bytes());
        let request = Self {
            folder,
            unwinder: unwinder
                .map_or_else(|| string(&[folder, b"libgcc_s.so.1"]), |it| string(&[it])),
            other_auditors: others.collect::<Vec<_>>().join(&b':'),
            system_loader: has(SYSTEM_LOADER),
            trace: has(TRACE),
            is_first: first.is_some(),
        };
        if has(NO_CHILDREN) {
            replace(start, "LD_AUDIT", inherited);
        }
        replace(start, FIRST_SETTINGS, None);
        Some(request)
    }
}

fn split_at_colon(text: &[u8]) -> (&[u8], Option<&[u8]>) {
    let mut halves = text.splitn(2, |&byte| byte == b':');
    (halves.next().unwrap_or_default(), halves.next())
}

/// Removes a variable, or gives it a shorter value. Its text changes in place, since that is what
/// `/proc/self/environ` shows.
fn replace(start: &mut Start, name: &str, value: Option<&[u8]>) {
    let Some(index) = start.position(name) else { return };
    let old = start.environment.remove(index);
    let (address, room) = (old.as_ptr().expose_provenance(), old.count_bytes());
    let text = ptr::with_exposed_provenance_mut::<u8>(address);
    // SAFETY: the string is on the initial stack, and the caller holds no reference into it.
    unsafe { text.write_bytes(0, room) };
    if let Some(value) = value {
        let entry = [name.as_bytes(), b"=", value].concat();
        // SAFETY: as above. The old terminator stays.
        let entry = unsafe {
            text.copy_from(entry.as_ptr(), entry.len().min(room));
            CStr::from_ptr(text.cast())
        };
        start.environment.insert(index, entry);
    }
}
