//! Opens three isolated copies of one library, then closes them and says what became of each.
//!
//! `cargo run --example namespaces -- [LIBRARY SYMBOL]`

use underpin_rtld::{Error, Library, Namespace, OpenOptions};

fn main() -> Result<(), Error> {
    let mut arguments = std::env::args().skip(1);
    let name = arguments.next().unwrap_or_else(|| "libz.so.1".into());
    let symbol = arguments.next().unwrap_or_else(|| "zlibVersion".into());

    let mut copies = Vec::new();
    for _ in 0..3 {
        let namespace = Namespace::new()?;
        // SAFETY: the user trusts the library, and only the symbol's address is used.
        unsafe {
            let copy = Library::open(&name, OpenOptions::new().namespace(&namespace))?;
            println!("{namespace:?}: {symbol} is at {:p}", *copy.get::<*const ()>(&symbol)?);
            copies.push(copy);
        }
    }

    println!("closing one of two handles: {}", copies[0].clone().close());
    for copy in copies {
        println!("closing the last handle: {}", copy.close());
    }
    Ok(())
}
