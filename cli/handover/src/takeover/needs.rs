//! Which of our unwinders to preload. glibc would refuse to start a program that needs more of
//! `libgcc_s.so.1` than ours has, so we look first, at the libraries that glibc is about to load.

use alloc::collections::VecDeque;
use alloc::ffi::CString;
use alloc::rc::Rc;
use alloc::vec::Vec;
use core::cell::LazyCell;
use core::ffi::CStr;

use underpin_elf::{Dynamic, Elf, Header, Machine};
use underpin_rtld::search::{self, Reason, Requester, Settings};

use super::file::{self, Contents};
use super::stack::string;
use super::{Process, system};

const LIBGCC: &CStr = c"libgcc_s.so.1";
const LIBUNWIND: &[u8] = b"libunwind.so.1";

/// The files to preload, in the program's own order, since the two unwinders differ in details. The
/// error is a symbol version of `libgcc_s.so.1` that is needed, and that ours does not define.
pub fn unwinders(process: &Process) -> Result<Vec<&'static CStr>, Vec<u8>> {
    let (mut names, libgcc) = (Vec::new(), process.request.unwinder);
    if let Some(version) = newer_helper(process, &mut names) {
        return Err(version);
    }
    let mut files = alloc::vec![libgcc];
    if let Some(index) = names.iter().position(|name| name == LIBUNWIND) {
        let libunwind = string(&[folder(libgcc), b"/", LIBUNWIND]);
        let is_later = names[..index].iter().any(|name| name == LIBGCC.to_bytes());
        if file::open(libunwind).is_ok() {
            files.insert(is_later.into(), libunwind);
        }
    }
    Ok(files)
}

/// Looks for such a version. `names` receives the libraries that are asked for, in order.
fn newer_helper(process: &Process, names: &mut Vec<Vec<u8>>) -> Option<Vec<u8>> {
    let unwinder = LazyCell::new(|| Contents::of(process.request.unwinder));
    let lacking = |table: &Dynamic<'_>| {
        let needed = table.versions().ok()?.needed().flatten();
        let mut needed = needed.filter(|version| version.library == Some(LIBGCC)).peekable();
        needed.peek()?;
        let ours = Elf::parse(unwinder.as_ref()?.bytes()).ok()?.dynamic().ok()??.versions().ok()?;
        let found = needed.find(|it| ours.defined().flatten().all(|ours| ours.name != it.name))?;
        Some(found.name.to_bytes().to_vec())
    };

    let program = file::own_path().unwrap_or_default();
    let mut settings = Settings::native_linux();
    settings.library_path = process.start.variable("LD_LIBRARY_PATH").unwrap_or_default();
    settings.program_origin = folder(&program);
    let mut walk = Walk { settings, seen: names, waiting: VecDeque::new() };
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
    seen: &'a mut Vec<Vec<u8>>,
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
            if self.seen.iter().any(|seen| seen == name) {
                continue;
            }
            self.seen.push(name.to_vec());
            // glibc's own libraries need nothing of libgcc, and most programs have no other.
            let leaves = [b"libc.so.6", b"libm.so.6", LIBGCC.to_bytes()];
            if !leaves.contains(&name) && !name.starts_with(b"ld-linux") {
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
