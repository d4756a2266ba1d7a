//! This test binary as the host, with the loader linked in as a crate.

use crate::support::Model::{GeneralDynamic, InitialExec};
use std::ffi::c_char;
use std::sync::Barrier;
use std::thread;
use underpin_rtld::Library;

underpin_rtld::tls_reserve!(100 << 10, 128);

#[test]
fn a_rust_host_raises_the_reserve_with_a_macro() {
    let large = InitialExec.variables(&["ZEROS=99984"]);
    for path in [large, InitialExec.variables(&["ALIGN=128"]), GeneralDynamic.variables(&[])] {
        let (library, opened) = (std::sync::OnceLock::<Library>::new(), Barrier::new(2));
        let is_fresh = || {
            // SAFETY: that is the function's type.
            let fault =
                unsafe { library.get().unwrap().get::<extern "C" fn() -> *const c_char>("fault") };
            fault.unwrap()().is_null()
        };
        thread::scope(|scope| {
            let old = scope.spawn(|| (opened.wait(), is_fresh()).1);
            // SAFETY: the fixture is sound.
            let result = unsafe { Library::new(&path) }.map(|opened| library.set(opened));
            opened.wait();
            assert!(result.is_ok(), "{result:?}");
            assert!(is_fresh() && old.join().unwrap() && scope.spawn(is_fresh).join().unwrap());
        });
    }
}
