//! Checking declarations against a library, and forging its classes.

use std::ffi::{CStr, c_char, c_void};
use std::sync::LazyLock;

use crate::support::loaded;
use underpin_objforge::cxx::{self, Interface, Ref};
use underpin_objforge::rtti::{Class, Elf, Library};
use xtask::{Target, paths};

use crate::rtti::library;

#[link(name = "stdc++")]
unsafe extern "C" {}

#[cxx::interface("Reader", data(position: i64))]
pub trait Reader {
    fn drop(&mut self);
    fn read(&self) -> i64;
    fn peek(&self) -> i64;
}

#[cxx::interface("Writer")]
pub trait Writer {
    fn put(&self, number: i32) -> i64;
    #[cxx(name = "put")]
    fn put_real(&self, number: f64) -> i64;
    #[cxx(symbol = "_ZN6Writer4linkEP6Reader")]
    fn link_reader(&self, reader: *mut c_void) -> i64;
    #[cxx(symbol = "_ZN6Writer4linkEPS_")]
    fn link_writer(&self, writer: *mut c_void) -> i64;
}

/// It overrides a function of its second base, which takes a new slot.
#[cxx::interface("File", data(size: i64))]
pub trait File: Reader + Writer {
    #[cxx(name = "put")]
    fn put_directly(&self, number: i32) -> i64;
}

#[cxx::interface("Device")]
trait Device {
    fn id(&self) -> i64;
}

#[cxx::interface(mangled = "N3box2OfIiLi3EEE")]
trait Boxed {
    fn fill(&self, first: i32, other: *const c_void, last: i16) -> i64;
    #[cxx(symbol = "_ZN3box2OfIiLi3EEclEv")]
    fn call(&self) -> i64;
}

#[cxx::interface("std::exception")]
trait Exception {
    fn drop(&mut self);
    fn what(&self) -> *const c_char;
}

fn class(name: &str) -> Class<'static, 'static> {
    static IMAGE: LazyLock<Library> =
        LazyLock::new(|| loaded::library(&library(&[]), c"cast_and_call"));
    IMAGE.class(name).unwrap().unwrap()
}

fn refusal<I: Interface + ?Sized>(name: &str) -> String {
    class(name).check::<I>().unwrap_err().to_string()
}

/// The message for a trait with this body, declaring `$base`, against the class `File`.
macro_rules! refused {
    ($base:literal $body:tt) => {{
        #[cxx::interface($base)]
        trait Wrong $body
        refusal::<dyn Wrong>("File")
    }};
}

#[test]
fn class_is_forged_without_its_constructor_and_called() {
    let mut words = [0_i64, 30, 0, 12];
    // SAFETY: these are a `File`'s words. Its constructor would trap.
    let file = unsafe { class("File").forge::<dyn File, _>(&mut words) }.unwrap();
    assert_eq!([file.read(), file.peek(), file.put_real(0.5)], [42, 130, 2]);
    assert_eq!([file.put(1), file.put_directly(2), <dyn File>::size(file).get()], [13, 15, 15]);
    assert_eq!((Ref::type_name(file), Ref::is_forged(file)), (Some(c"4File"), false));
    // SAFETY: this is its last use.
    unsafe { Ref::destroy(file) };
    assert_eq!(words[3], -1);
}

#[test]
fn class_with_virtual_bases_is_forged_and_cast_by_cxx() {
    let mut words = [0_i64, 0, 0, 7];
    // SAFETY: these are a `Terminal`'s words, and the function has this signature.
    let (device, cast_and_call) = unsafe {
        let function = loaded::symbol(&library(&[]), c"cast_and_call");
        (
            class("Terminal").forge::<dyn Device, _>(&mut words).unwrap(),
            std::mem::transmute::<*mut c_void, extern "C" fn(Ref<dyn Device>) -> i64>(function),
        )
    };
    assert_eq!([device.id(), cast_and_call(device)], [70, 9]);
    assert_eq!(Ref::as_ptr(device).addr() - words.as_ptr().addr(), 16);
}

#[test]
fn libstdcxx_exception_is_forged_on_the_stack() {
    let runtime =
        loaded::library(&Target::CURRENT.system_library("libstdc++.so.6"), c"__cxa_throw");
    let class = runtime.class("std::bad_alloc").unwrap().unwrap();
    let mut word = 0_usize;
    // SAFETY: a `std::bad_alloc` is only its vtable pointer, and `what` returns a string.
    let what =
        unsafe { CStr::from_ptr(class.forge::<dyn Exception, _>(&mut word).unwrap().what()) };
    assert_eq!(what, c"std::bad_alloc");
}

#[test]
fn forging_needs_room_and_a_loaded_library() {
    let bytes = paths::read(library(&[]));
    let file = Library::new(Elf::parse(&bytes).unwrap()).unwrap();
    let file = file.class("File").unwrap().unwrap();
    assert_eq!(file.check::<dyn Writer>(), Ok(16));
    // SAFETY: both fail before writing.
    unsafe {
        let error = file.forge::<dyn Reader, _>(&mut [0_u64; 4]).unwrap_err();
        assert_eq!(error, cxx::Error::NotLoaded);
        let error = class("File").forge::<dyn Reader, _>(&mut [0_u64; 2]).unwrap_err();
        assert!(matches!(error, cxx::Error::Storage { needed: 24, .. }), "{error}");
    }
}

#[test]
fn templates_and_operators_are_checked() {
    assert_eq!(class("N3box2OfIiLi3EEE").check::<dyn Boxed>(), Ok(0));
}

#[test]
fn swapped_slot_is_an_error() {
    assert_eq!(
        refused!("Reader" { fn drop(&mut self); fn peek(&self) -> i64; fn read(&self) -> i64; }),
        "slot 2 of 6Reader is declared as peek, but holds _ZNK4File4readEv"
    );
    assert_eq!(
        refused!("Writer" { fn put(&self, number: f64) -> i64; }),
        "slot 0 of 6Writer is declared as put, but holds _ZThn16_N4File3putEi"
    );
}

#[test]
fn missing_or_extra_slot_or_parameter_is_an_error() {
    assert_eq!(
        refused!("Reader" { fn read(&self) -> i64; fn peek(&self) -> i64; }),
        "slot 0 of 6Reader is declared as read, but holds _ZN4FileD1Ev"
    );
    assert_eq!(
        refused!("Reader" { fn drop(&mut self); fn read(&self) -> i64; }),
        "6Reader is declared with 3 slots, but has 4"
    );
    assert_eq!(
        refused!("Writer" { fn put(&self, number: i32, extra: i32) -> i64; }),
        "slot 0 of 6Writer is declared as put, but holds _ZThn16_N4File3putEi"
    );
    #[cxx::interface("Device")]
    trait Longer {
        fn id(&self) -> i64;
        fn extra(&self);
    }
    assert_eq!(refusal::<dyn Longer>("Device"), "6Device is declared with 2 slots, but has 1");
}

#[test]
fn what_cannot_be_verified_is_an_error() {
    assert!(refusal::<dyn Reader>("Reader").contains("is pure or has no symbol"));
    let overloaded = refused!("Writer" {
        fn put(&self, number: i32) -> i64;
        #[cxx(name = "put")]
        fn put_real(&self, number: f64) -> i64;
        fn link(&self, either: *mut c_void) -> i64;
        #[cxx(name = "link")]
        fn link_too(&self, either: *mut c_void) -> i64;
    });
    assert!(
        overloaded.starts_with("slot 2 of 6Writer, declared as link, could be another overload")
    );
}

#[test]
fn absent_or_misplaced_base_is_an_error() {
    assert_eq!(refusal::<dyn Device>("File"), "6Device is not a base, or not where declared");
    #[cxx::interface("Reader")]
    trait Hollow {
        fn drop(&mut self);
        fn read(&self) -> i64;
        fn peek(&self) -> i64;
    }
    #[cxx::interface("File")]
    trait Shifted: Hollow + Writer {
        #[cxx(name = "put")]
        fn put_directly(&self, number: i32) -> i64;
    }
    assert_eq!(refusal::<dyn Shifted>("File"), "6Writer is not a base, or not where declared");
}

#[test]
fn object_that_cxx_destroyed_cannot_be_used() {
    #[cxx::class("Failure": Exception)]
    struct Failure(std::ffi::CString);
    impl Exception for Failure {
        fn what(&self) -> *const c_char {
            self.0.as_ptr()
        }
    }
    let object = cxx::Object::new(Failure(c"oh".into()));
    // SAFETY: nothing has borrowed from it.
    unsafe { Ref::delete(object.base::<dyn Exception>()) };
    assert!(cxx::Object::is_destroyed(&object));
    assert!(std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| object.what())).is_err());
}

#[test]
fn reference_hides_no_virtual_function() {
    macro_rules! reached {
        ($($method:ident)*) => {{
            #[cxx::interface("Common")]
            trait Common {$(
                fn $method(&self) -> usize {
                    stringify!($method).len()
                }
            )*}
            #[cxx::class("Plain": Common)]
            struct Plain;
            impl Common for Plain {}
            let object = cxx::Object::new(Plain);
            [$(object.base::<dyn Common>().$method()),*]
        }};
    }
    assert_eq!(reached!(destroy type_name slot member as_ptr vtable), [7, 9, 4, 6, 6, 6]);
}
