//! What glibc's loader does not do, through the Rust interface.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::path::{Path, PathBuf};
use std::sync::mpsc;
use std::thread;

use crate::support::{is_mapped, library, quiet};
use underpin_rtld::{
    Closed, ErrorKind, Import, Library, Namespace, OpenOptions, Resolution, Retention,
};
use xtask::paths::{self, Scratch};

fn counter() -> PathBuf {
    library("counter", "counter.c").build()
}

/// Opens a fixture where no other test sees it.
fn open_in(
    namespace: &Namespace,
    path: &Path,
    options: OpenOptions<'_>,
) -> Result<Library, underpin_rtld::Error> {
    // SAFETY: the fixtures are sound, and so are the addresses that these tests supply.
    unsafe { Library::open(path, options.namespace(namespace)) }
}

fn isolated(path: &Path, options: OpenOptions<'_>) -> Result<Library, underpin_rtld::Error> {
    open_in(&Namespace::new().unwrap(), path, options)
}

fn call(library: &Library, name: &str) -> i32 {
    // SAFETY: each function that is named has this type.
    unsafe { library.get::<extern "C" fn() -> i32>(name).unwrap()() }
}

fn text(library: &Library, name: &str) -> String {
    // SAFETY: each function that is named has this type, and returns a C string.
    unsafe { CStr::from_ptr(library.get::<extern "C" fn() -> *const c_char>(name).unwrap()()) }
        .to_str()
        .unwrap()
        .to_owned()
}

#[test]
fn bytes_load_as_a_new_copy_and_are_not_needed_afterwards() {
    let mut bytes = paths::read(counter());
    let copies =
        [(); 2].map(|()| isolated("memory".as_ref(), OpenOptions::new().bytes(&bytes)).unwrap());
    bytes.fill(0);
    assert_eq!(
        [call(&copies[0], "bump"), call(&copies[0], "bump"), call(&copies[1], "bump")],
        [1, 2, 1]
    );
    assert_eq!(call(&copies[1], "bump_per_thread"), 101);
    assert_eq!(copies[0].path(), Path::new("memory"));
}

#[test]
fn a_copy_in_memory_is_laid_out_and_protected_as_a_file_is() {
    // The last is linked for pages smaller than any machine's, so its segments share them.
    let shared_pages = [
        "-DNO_RELRO",
        "-DSHARED_PAGES",
        "-Wl,-z,norelro,-z,max-page-size=256,-z,common-page-size=256",
    ];
    for flags in [&["-Wl,-z,now"][..], &["-DALIGN=0x100000"], &shared_pages] {
        let path = library("l", "layout.c").flags(flags).build();
        let bytes = paths::read(&path);
        assert_eq!(
            text(&isolated(&path, OpenOptions::new().bytes(&bytes)).unwrap(), "check"),
            "ok"
        );
        assert_eq!(text(&isolated(&path, OpenOptions::new()).unwrap(), "check"), "ok");
    }
}

#[test]
fn a_library_in_memory_meets_later_dependencies() {
    let (namespace, dep) = (Namespace::new().unwrap(), quiet("a").build());
    let client = library("client", "client.c").link_arg(&dep).build();
    let _dep =
        open_in(&namespace, "embedded".as_ref(), OpenOptions::new().bytes(&paths::read(&dep)))
            .unwrap();
    assert_eq!(text(&open_in(&namespace, &client, OpenOptions::new()).unwrap(), "ask"), "a");
}

#[test]
#[cfg(target_arch = "x86_64")] // An emulator takes minutes over so many mappings.
fn a_thousand_namespaces_each_have_their_own_state_and_dependencies() {
    let folder = Scratch::new("namespaces");
    let counter = folder.copy(counter(), "libcounter.so");
    let top = library("top", "unique.cpp").link_arg("-Wl,--as-needed").needs(&counter).build();
    let copies: Vec<_> = (0..1000).map(|_| isolated(&top, OpenOptions::new()).unwrap()).collect();
    for round in 1..=2 {
        for copy in &copies {
            assert_eq!(
                (text(copy, "bump"), call(copy, "bump_per_thread")),
                (round.to_string(), 100 + round)
            );
        }
    }
    drop(copies);
    assert!(!is_mapped(&counter));
}

#[test]
fn global_symbols_and_nested_opens_stay_in_their_namespace() {
    let (a, b) = (quiet("a").build(), quiet("b").flag("-DOPENS=liba.so").build());
    let (one, other) = (Namespace::new().unwrap(), Namespace::new().unwrap());
    let _a = open_in(&one, &a, OpenOptions::new().global(true)).unwrap();
    let [near, far] =
        [&one, &other].map(|namespace| open_in(namespace, &b, OpenOptions::new()).unwrap());
    assert_eq!(
        [text(&near, "bound"), text(&near, "by_default"), text(&near, "open_inner")],
        ["a", "a", "a"]
    );
    assert_eq!(
        [text(&far, "bound"), text(&far, "by_default"), text(&far, "open_inner")],
        ["b", "b", "refused"]
    );
}

#[test]
fn a_shared_dependency_is_the_main_namespaces() {
    let shared = library("shared-counter", "counter.c").build();
    let top = library("top", "layout.c").needs(&shared).build();
    // SAFETY: the fixture is sound.
    let main = unsafe { Library::new(&shared) }.unwrap();
    let namespace = Namespace::new().unwrap();
    namespace.share("libshared-counter.so").unwrap();
    let (sharing, private) = (
        open_in(&namespace, &top, OpenOptions::new()).unwrap(),
        isolated(&top, OpenOptions::new()).unwrap(),
    );
    assert_eq!([call(&main, "bump"), call(&sharing, "bump"), call(&private, "bump")], [1, 2, 1]);
}

extern "C" fn forty_two() -> i32 {
    42
}

#[test]
fn a_resolver_supplies_replaces_and_denies() {
    let answering = |name: &'static CStr, answer| {
        let resolver = move |import: &Import<'_>| {
            if import.name == name { answer } else { Resolution::Default }
        };
        isolated(&counter(), OpenOptions::new().lazy(true).resolver(&resolver))
    };
    let ours = Resolution::Address(forty_two as *const _);
    assert_eq!(call(&answering(c"optional", ours).unwrap(), "call_optional"), 42);
    assert_eq!(call(&answering(c"getpid", ours).unwrap(), "process_id"), 42);
    assert_eq!(call(&answering(c"optional", Resolution::Deny).unwrap(), "call_optional"), -1);
    let error = answering(c"getpid", Resolution::Deny).unwrap_err();
    assert!(
        matches!(error.kind(), ErrorKind::Denied(symbol) if symbol.name.as_bytes() == b"getpid"),
        "{error}"
    );
}

#[test]
fn a_resolver_may_use_the_loader_and_may_panic() {
    let folder = Scratch::new("resolver");
    let (path, namespace) = (folder.copy(counter(), "libcounter.so"), Namespace::new().unwrap());
    let helpers = RefCell::new(Vec::new());
    let resolver = |import: &Import<'_>| {
        let itself = open_in(&namespace, &path, OpenOptions::new()).unwrap_err();
        assert!(matches!(itself.kind(), ErrorKind::StillLinking), "{itself}");
        let helper = isolated(&counter(), OpenOptions::new()).unwrap();
        // SAFETY: only the address is used, for an import of the same type.
        let bump = unsafe { helper.get::<extern "C" fn() -> i32>("bump") }.unwrap().as_ptr();
        helpers.borrow_mut().push(helper);
        if import.name == c"optional" { Resolution::Address(bump) } else { Resolution::Default }
    };
    assert_eq!(
        call(
            &open_in(&namespace, &path, OpenOptions::new().resolver(&resolver)).unwrap(),
            "call_optional"
        ),
        1
    );

    let panicking = |_: &Import<'_>| std::panic::resume_unwind(Box::new(()));
    let attempt = || open_in(&namespace, &path, OpenOptions::new().resolver(&panicking));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(attempt)).is_err());
    assert!(!is_mapped(&path));
    assert_eq!(call(&open_in(&namespace, &path, OpenOptions::new()).unwrap(), "bump"), 1);
}

#[test]
fn closing_says_why_a_library_stays() {
    let a = quiet("a").build();
    let (needer, binder) =
        (library("needer", "counter.c").needs(&a).build(), library("binder", "client.c").build());
    let namespace = Namespace::new().unwrap();
    let open = |path, options| open_in(&namespace, path, options).unwrap();
    let library = open(&a, OpenOptions::new().global(true));
    assert_eq!(library.clone().close(), Closed::Kept(vec![Retention::Handles(1)]));

    let holder = open(&needer, OpenOptions::new());
    let expected = format!("still loaded: 1 open handle; needed by {}", needer.display());
    assert_eq!(library.clone().close().to_string(), expected);
    assert_eq!(holder.close(), Closed::Unloaded);

    let _holder = open(&binder, OpenOptions::new());
    assert_eq!(
        library.close().to_string(),
        format!("still loaded: {} is bound to its symbols", binder.display())
    );
    assert_eq!(
        open(&counter(), OpenOptions::new().no_delete(true)).close(),
        Closed::Kept(vec![Retention::NoDelete])
    );
    assert_eq!(Library::this().unwrap().close(), Closed::Kept(vec![Retention::PartOfTheProgram]));
}

#[test]
fn a_closed_library_goes_when_its_last_thread_has_run_all_its_destructors() {
    let folder = Scratch::new("lingering");
    let path = folder.copy(library("lingering", "lingering.cpp").build(), "liblingering.so");
    let library = isolated(&path, OpenOptions::new()).unwrap();
    // SAFETY: the type is the function's, and the library is open until the thread has called it.
    let linger =
        *unsafe { library.get::<extern "C" fn(&'static std::sync::atomic::AtomicI32)>("linger") }
            .unwrap();
    static DESTROYED: std::sync::atomic::AtomicI32 = std::sync::atomic::AtomicI32::new(0);
    let ((called, has_called), (finish, may_finish)) = (mpsc::channel(), mpsc::channel::<()>());
    let thread = thread::spawn(move || {
        linger(&DESTROYED);
        called.send(()).unwrap();
        may_finish.recv().unwrap_err();
    });
    has_called.recv().unwrap();
    assert_eq!(library.close(), Closed::Kept(vec![Retention::ThreadDestructors(1)]));
    drop(finish);
    thread.join().unwrap();
    // It goes at the next open or close, never on the exiting thread.
    drop(Library::this());
    assert_eq!(
        (DESTROYED.load(std::sync::atomic::Ordering::Relaxed), is_mapped(&path)),
        (2, false)
    );
}

#[test]
fn locate_finds_the_unwind_tables_of_ours_only() {
    let handle = isolated(&counter(), OpenOptions::new()).unwrap().into_handle();
    let (loader, object) = (underpin_rtld::hosted::loader(), handle.object());
    let found = loader.locate(handle.symbol(b"bump", None).unwrap().addr()).unwrap();
    assert_eq!(
        (found.start..found.end, Some(found.eh_frame_hdr)),
        (object.range(), object.eh_frame_hdr())
    );
    assert_eq!(loader.locate(forty_two as *const () as usize), None);
}
