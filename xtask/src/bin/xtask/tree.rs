//! `dist`: the whole tree of shipped files.

use std::path::PathBuf;

use xtask::{dist, paths};

pub fn build() -> PathBuf {
    dist::libgcc_s();
    dist::static_unwinder();
    dist::capi();
    dist::include_dir();
    for licence in ["LICENSE-APACHE", "LICENSE-MIT"] {
        let text = paths::read(paths::root().join(licence));
        dist::install(&format!("share/doc/underpin/{licence}"), &text);
    }
    dist::root()
}
