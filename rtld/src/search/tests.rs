use std::string::String;
use std::vec;

use underpin_elf::Machine;

use super::*;

/// Finds nothing, and notes what it was offered.
#[derive(Default)]
struct Notes {
    cache: Vec<u8>,
    tried: Vec<(String, Reason)>,
}

impl Files for Notes {
    type Found = ();

    fn try_file(&mut self, path: &CStr, reason: Reason) -> Option<()> {
        self.tried.push((path.to_str().unwrap().into(), reason));
        None
    }

    fn cache(&mut self) -> Option<&[u8]> {
        Some(&self.cache)
    }

    fn is_directory(&mut self, path: &CStr) -> bool {
        path == c"/fast/glibc-hwcaps"
    }
}

fn tried(settings: &Settings<'_>, requester: &Requester, name: &str) -> Vec<(String, Reason)> {
    let mut notes = Notes::default();
    assert_eq!(find(settings, requester, name.as_bytes(), &mut notes), Ok(None));
    notes.tried
}

fn paths(settings: &Settings<'_>, requester: &Requester, name: &str) -> Vec<String> {
    tried(settings, requester, name).into_iter().map(|(path, _)| path).collect()
}

fn with_library_path(library_path: &str) -> Settings<'_> {
    Settings { library_path: library_path.as_bytes(), system_directories: &[], ..Settings::new() }
}

#[test]
fn rpath_is_inherited_and_precedes_the_environment() {
    let settings = Settings { system_directories: &["/lib"], ..with_library_path("/env") };
    let program = Requester::new(&settings, b"/bin", Some(b"$ORIGIN/p"), None, None).unwrap();
    let library =
        Requester::new(&settings, b"/x", Some(b"${ORIGIN}/l/"), None, Some(&program)).unwrap();
    let expected = vec![
        ("/x/l/a".into(), Reason::Rpath { ancestor: 0 }),
        ("/bin/p/a".into(), Reason::Rpath { ancestor: 1 }),
        ("/env/a".into(), Reason::LibraryPath),
        ("/lib/a".into(), Reason::System),
    ];
    assert_eq!(tried(&settings, &library, "a"), expected);
}

#[test]
fn runpath_hides_every_rpath_but_passes_ancestors_on() {
    let settings = with_library_path("/env");
    let program = Requester::new(&settings, b"", Some(b"/p"), None, None).unwrap();
    let middle =
        Requester::new(&settings, b"", Some(b"/r"), Some(b"/run"), Some(&program)).unwrap();
    let leaf = Requester::new(&settings, b"", None, None, Some(&middle)).unwrap();
    assert_eq!(paths(&settings, &middle, "a"), ["/env/a", "/run/a"]);
    assert_eq!(paths(&settings, &leaf, "a"), ["/p/a", "/env/a"]);
}

#[test]
fn tokens_end_at_a_word_boundary_and_empty_entries_are_the_working_directory() {
    let settings = Settings {
        program_origin: b"/o",
        ..with_library_path("$ORIGINAL:;/$LIB:$ORIGIN:/$PLATFORM")
    };
    assert_eq!(
        paths(&settings, &Requester::ANONYMOUS, "a"),
        ["$ORIGINAL/a", "./a", "/lib/a", "/o/a"]
    );
}

#[test]
fn untrusted_process_ignores_the_environment_and_origin() {
    let settings = Settings { untrusted: true, ..with_library_path("/env") };
    let program = Requester::new(&settings, b"/bin", None, Some(b"$ORIGIN:/fixed"), None).unwrap();
    assert_eq!(paths(&settings, &program, "a"), ["/fixed/a"]);
    assert!(paths(&settings, &program, "$ORIGIN/a").is_empty());
    let runpath = Some(&b"$ORIGIN/x:/y/$ORIGIN:$ORIGIN-z"[..]);
    let library = Requester::new(&settings, b"/lib", None, runpath, Some(&program)).unwrap();
    assert_eq!(paths(&settings, &library, "a"), ["/lib/x/a"]);
}

#[test]
fn hwcaps_subdirectories_come_first_where_they_exist() {
    let settings = Settings { hwcaps: Some(|| &["v3", "v2"]), ..with_library_path("/plain:/fast") };
    let expected = ["/plain/a", "/fast/glibc-hwcaps/v3/a", "/fast/glibc-hwcaps/v2/a", "/fast/a"];
    assert_eq!(paths(&settings, &Requester::ANONYMOUS, "a"), expected);
}

#[test]
fn nodeflib_rules_out_the_system_directories() {
    let requester = Requester::ANONYMOUS.shun_system_directories(true);
    assert!(paths(&Settings::new(), &requester, "a").is_empty());
}

/// A cache of (name, path, flags, capabilities), whose hwcaps directories are `v2` and `v3`.
fn cache_of(entries: &[(&str, &str, u32, u64)]) -> Vec<u8> {
    let words = |words: &[usize]| {
        words.iter().flat_map(|&word| (word as u32).to_le_bytes()).collect::<Vec<_>>()
    };
    let extensions = 48 + 24 * entries.len();
    let strings_at = extensions + 32;
    let mut strings = b"v2\0v3\0".to_vec();
    let mut intern = |text: &str| {
        strings.extend(text.bytes().chain([0]));
        strings_at + strings.len() - text.len() - 1
    };
    let mut file =
        [b"glibc-ld.so.cache1.1", &words(&[entries.len(), 0, 2, extensions, 0, 0, 0])[..]].concat();
    for &(name, path, flags, capabilities) in entries {
        file.extend(words(&[flags as usize, intern(name), intern(path), 0]));
        file.extend(capabilities.to_le_bytes());
    }
    file.extend(words(&[0xeaa4_2174, 1, 1, 0, extensions + 24, 8, strings_at, strings_at + 3]));
    [file, strings].concat()
}

fn sample_cache() -> Vec<u8> {
    cache_of(&[
        ("libb.so.10", "/ten", 0x303, 0),
        ("libb.so.9", "/nine-arm", 0xa03, 0),
        ("libb.so.9", "/nine", 0x303, 0),
        ("liba.so", "/a-v3", 0x303, 1 << 62 | 1),
        ("liba.so", "/a-v2", 0x303, 1 << 62),
        ("liba.so", "/a", 0x303, 0),
    ])
}

#[test]
fn cache_picks_by_architecture_and_processor() {
    let (file, x86) = (sample_cache(), Settings::linux(Machine::X86_64));
    let path = |name: &str, settings: &Settings<'_>| {
        cache::look_up(&file, name.as_bytes(), settings).map(|path| str::from_utf8(path).unwrap())
    };
    assert_eq!(path("libb.so.10", &x86), Some("/ten"));
    assert_eq!(path("libb.so.9", &x86), Some("/nine"));
    assert_eq!(path("libb.so.9", &Settings::linux(Machine::AARCH64)), Some("/nine-arm"));
    assert_eq!(path("libb.so", &x86), None);
    assert_eq!(path("liba.so", &x86), Some("/a"));
    assert_eq!(path("liba.so", &Settings { hwcaps: Some(|| &["v2"]), ..x86 }), Some("/a-v2"));
    assert_eq!(path("liba.so", &Settings { hwcaps: Some(|| &["v3", "v2"]), ..x86 }), Some("/a-v3"));
}

proptest::proptest! {
    #[test]
    fn damaged_cache_never_panics(damage in proptest::collection::vec((0..300usize, 0..=255u8), 1..8), length in 0..400usize) {
        let mut file = sample_cache();
        damage.into_iter().for_each(|(at, byte)| file[at] = byte);
        file.truncate(length);
        let settings = Settings { hwcaps: Some(|| &["v3"]), ..Settings::linux(Machine::X86_64) };
        let found = cache::look_up(&file, b"liba.so", &settings);
        assert!(found.is_none_or(|path| path.len() < file.len()));
    }
}
