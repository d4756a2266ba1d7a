//! Hot reload of libraries that leave things behind in threads. glibc does not offer it.

use std::path::PathBuf;

use crate::support::{Script, Whose, host, library};
use xtask::Run;
use xtask::paths::Scratch;

fn keyed(version: &str) -> PathBuf {
    library("keyed", "keyed.c").flag(format!("-DVERSION=\"{version}\"")).build()
}

#[test]
fn a_librarys_keys_go_with_it_and_their_destructors_never_run_unmapped() {
    let run = Run::new(host("keys_host.c", Whose::Underpin).build()).arg(keyed("old"));
    assert_eq!(run.stdout(), "done\n");
}

#[test]
fn a_file_that_was_replaced_after_the_last_close_gives_the_new_code() {
    let transcript = |whose, opened: &str, closing: &str| {
        let folder = Scratch::new("reload");
        let (old, new) =
            (folder.copy(keyed("old"), "libkeyed.so"), folder.copy(keyed("new"), "libnew.so"));
        let user =
            library("user", "counter.c").link_arg("-Wl,--no-as-needed").link_arg(&old).build();
        let (old, new) = (old.as_path(), new.as_path());
        let commands = format!(
            "open a {opened}; call a linger; close a; open a {opened}; call a linger; {closing}
             rename @new @keyed; open b {opened}; call b linger"
        );
        let script = Script::new(&[old, new, &user], &commands);
        script.env("LD_LIBRARY_PATH", folder.to_path_buf()).transcript(whose)
    };
    for opened in ["@keyed", "libkeyed.so", "@user"] {
        assert_eq!(transcript(Whose::Underpin, opened, "close a"), "old, old, new", "{opened}");
        assert_eq!(transcript(Whose::Underpin, opened, ""), "old, old, old", "{opened}");
        assert_eq!(transcript(Whose::Glibc, opened, "close a"), "old, old, old", "{opened}");
    }
}

#[test]
fn unloading_runs_the_callers_destructors_so_memory_stays_flat() {
    // Without libstdc++ a reload is quick. The loader supplies the one function that it would use.
    let plugin =
        library("reloaded", "reloaded.cpp").flag("-fno-exceptions").link_arg("-nodefaultlibs");
    let plugin = plugin.link_arg("-lc").build();
    let user = library("user", "counter.c").needs(&plugin).build();
    let run = Run::new(host("reload_host.c", Whose::Underpin).build()).args([plugin, user]);
    assert_eq!(run.stdout(), "1 at exit\n");
}

#[test]
fn unloading_copes_with_finalisers_and_destructors_that_do_more() {
    let plugin = library("last_words", "last_words.cpp").build();
    let output = Run::new(host("last_words_host.c", Whose::Underpin).build()).arg(plugin).stdout();
    let usual = "destroyed\ndestroyed\nfinalised after 1\ndestroyed\n";
    assert!(output.starts_with(&format!("{usual}destroyed\ndestroyed\njoined\n")), "{output}");
}

#[cfg(target_arch = "x86_64")] // An emulator would take minutes.
mod real_plugins {
    use super::*;

    fn reloads_with_flat_memory(plugin: PathBuf) {
        let run = Run::new(host("busy_host.c", Whose::Underpin).build()).arg(plugin);
        assert_eq!(run.timeout(std::time::Duration::from_secs(600)).stdout(), "flat\n");
    }

    #[test]
    fn a_cxx_plugin_reloads_with_flat_memory() {
        reloads_with_flat_memory(library("busy", "busy_plugin.cpp").flag("-O0").build());
    }

    #[test]
    fn a_rust_plugin_reloads_with_flat_memory() {
        let folder = Scratch::new("rust-plugin");
        let rustc =
            Run::host("rustc").args(["--edition=2024", "--crate-type=cdylib", "-O", "--out-dir"]);
        rustc.arg(&*folder).arg(xtask::fixture_path!("busy_plugin.rs")).stdout();
        reloads_with_flat_memory(folder.join("libbusy_plugin.so"));
    }
}
