//! Whether a program needs more of `libgcc_s.so.1` than ours has. glibc would refuse to start it,
//! so we look first, at the libraries that glibc is about to load.

use alloc::collections::VecDeque;
use alloc::ffi::CString;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::ffi::CStr;

use underpin_elf::{Dynamic, Elf, Header, Machine};
use underpin_rtld::search::{self, Reason, Requester, Settings};

use super::file::{self, Contents};
use super::{Process, system};

const LIBGCC: &CStr = c"libgcc_s.so.1";

/// A symbol version of `libgcc_s.so.1` that the program or one of its libraries needs, and that our
/// unwinder does not define.
pub fn newer_helper(process: &Process) -> Option<Vec<u8>> {
    let unwinder = Contents::of(process.request.unwinder)?;
    let versions = Elf::parse(unwinder.bytes()).ok()?.dynamic().ok()??.versions().ok()?;
    let ours: Vec<_> = versions.defined().flatten().map(|version| version.name).collect();
    let lacking = |table: &Dynamic<'_>| {
        let mut needed = table.versions().ok()?.needed().flatten();
        let found = needed.find(|it| it.library == Some(LIBGCC) && !ours.contains(&it.name))?;
        Some(found.name.to_bytes().to_vec())
    };

    let program = file::own_path().unwrap_or_default();
    let mut settings = Settings::native_linux();
    settings.library_path = process.start.variable("LD_LIBRARY_PATH").unwrap_or_default();
    settings.program_origin = folder(&program);
    let mut walk = Walk { settings, seen: Vec::new(), waiting: VecDeque::new() };
    let mut files = Files { cache_path: settings.cache_path, cache: None };

    let table = process.program.elf().dynamic().ok()??;
    let preloads = system::preloads(&process.start);
    walk.add_needs(&table, folder(&program), None, preloads);
    let mut found = lacking(&table);
    while let (None, Some((name, parent))) = (&found, walk.waiting.pop_front()) {
        // What is missing or damaged is for glibc to report.
        if let Ok(Some((path, file))) = search::find(&settings, &parent, &name, &mut files)
            && let Ok(Some(table)) = Elf::parse(file.bytes()).and_then(|elf| elf.dynamic())
        {
            found = lacking(&table);
            walk.add_needs(&table, folder(&path), Some(&parent), core::iter::empty());
        }
    }
    found
}

fn folder(path: &CStr) -> &[u8] {
    let path = path.to_bytes();
    path.iter().rposition(|&byte| byte == b'/').map_or(b".", |slash| &path[..slash.max(1)])
}

/// The libraries of a program, breadth first.
struct Walk<'a> {
    settings: Settings<'a>,
    seen: Vec<Vec<u8>>,
    /// Each name that has yet to be looked for, and who asks for it.
    waiting: VecDeque<(Vec<u8>, Rc<Requester>)>,
}

impl Walk<'_> {
    fn add_needs<'a>(
        &mut self,
        table: &Dynamic<'a>,
        origin: &[u8],
        parent: Option<&Requester>,
        preloads: impl Iterator<Item = &'a [u8]>,
    ) {
        let [rpath, runpath] =
            [table.rpath(), table.runpath()].map(|path| path.ok()?.map(CStr::to_bytes));
        let Ok(requester) = Requester::new(&self.settings, origin, rpath, runpath, parent) else {
            return;
        };
        let requester = Rc::new(requester.shun_system_directories(table.flags().no_default_paths));
        for name in preloads.chain(table.needed().flatten().map(CStr::to_bytes)) {
            // glibc's own library needs nothing of libgcc, and most programs have no other.
            let is_leaf = name == b"libc.so.6" || name == LIBGCC.to_bytes();
            if !is_leaf && !self.seen.iter().any(|seen| seen == name) {
                self.seen.push(name.to_vec());
                self.waiting.push_back((name.to_vec(), requester.clone()));
            }
        }
    }
}

struct Files<'a> {
    cache_path: Option<&'a CStr>,
    cache: Option<Option<Contents>>,
}

impl search::Files for Files<'_> {
    type Found = (CString, Contents);

    fn try_file(&mut self, path: &CStr, _: Reason) -> Option<Self::Found> {
        let file = Contents::of(path)?;
        let is_native = Header::parse(file.bytes()).is_ok_and(|it| it.machine == Machine::NATIVE);
        is_native.then(|| (path.into(), file))
    }

    fn cache(&mut self) -> Option<&[u8]> {
        let path = self.cache_path?;
        self.cache.get_or_insert_with(|| Contents::of(path)).as_ref().map(Contents::bytes)
    }
}
