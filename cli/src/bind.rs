//! `underpin bind`: prints objforge's traits for the classes of a C++ header.

use std::ffi::OsString;
use std::path::PathBuf;

use underpin_bind::Bind;

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
pub struct Options {
    /// A path, or a name that #include would find
    header: PathBuf,
    /// As C++ names it, such as std::streambuf or `Box<int>`
    #[arg(required = true, value_name = "CLASS")]
    classes: Vec<String>,
    /// Leave out the functions of this name. A virtual one is then always inherited
    #[arg(long, value_name = "FUNCTION")]
    skip: Vec<String>,
    /// Do not demand Send + Sync, since C++ uses an object only on the thread that made it
    #[arg(long)]
    one_thread: bool,
    /// For clang, such as -I, -D, -std=, -stdlib= and --target=
    #[arg(last = true, value_name = "COMPILER FLAGS")]
    flags: Vec<OsString>,
}

pub fn show(options: Options) -> Result<()> {
    let bind = Bind::new(options.header).flags(options.flags);
    let bind = options.classes.into_iter().fold(bind, Bind::class);
    let bind = options.skip.into_iter().fold(bind, Bind::skip);
    let bind = if options.one_thread { bind.one_thread() } else { bind };
    let source =
        bind.generate().map_err(|error| Failure { message: error.to_string(), status: 1 })?;
    crate::print(|out| out.write_all(source.as_bytes()))
}
