//! Calls a plugin's `int version(void)` each time Enter is pressed, from whatever file is there by then.
//!
//! `cargo run --example hot_reload -- ./plugin.so`
//!
//! Rebuild the plugin in another terminal. Linkers replace a file rather than write into it, as they must.

use underpin_rtld::{Error, Library, Symbol};

fn run(path: &str) -> Result<(), Error> {
    // SAFETY: the user trusts the plugin, and that is its function's type.
    let plugin = unsafe {
        let plugin = Library::new(path)?;
        let version: Symbol<extern "C" fn() -> i32> = plugin.get("version")?;
        println!("version {}", version());
        plugin
    };
    // `close` would leave the plugin loaded for this thread's `thread_local` objects.
    println!("{}", plugin.unload());
    Ok(())
}

fn main() {
    let path = std::env::args().nth(1).unwrap_or_else(|| "./plugin.so".into());
    for _ in [Ok(String::new())].into_iter().chain(std::io::stdin().lines()).map_while(Result::ok) {
        // A broken build is no reason to stop.
        run(&path).unwrap_or_else(|error| eprintln!("{error}"));
    }
}
