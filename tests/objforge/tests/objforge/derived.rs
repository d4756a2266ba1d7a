//! Classes that derive from libstdc++'s, through traits that are written by hand.

use std::cell::RefCell;
use std::ffi::{CStr, c_char};
use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering};

use underpin_objforge::Slot;
use underpin_objforge::cxx::{self, Libcxx, Libstdcxx, Object, Out, Owned, Ref, Returned};
use underpin_objforge::cxx::{StdString, StringView};

type Text = StdString<Libstdcxx>;

#[cxx::interface(
    mangled = "NSt7__cxx118numpunctIcEE",
    extern,
    layout(size = 24, align = 8),
    constructed
)]
trait Punctuation {
    #[cxx(constructor = "_ZNSt7__cxx118numpunctIcEC2Em")]
    unsafe fn new(references: usize);
    #[cxx(inherit = "_ZNSt7__cxx118numpunctIcED2Ev")]
    unsafe fn drop(&mut self);
    #[cxx(symbol = "_ZNKSt7__cxx118numpunctIcE16do_decimal_pointEv", inherit)]
    unsafe fn do_decimal_point(&self) -> c_char;
    #[cxx(symbol = "_ZNKSt7__cxx118numpunctIcE16do_thousands_sepEv", inherit, opaque)]
    unsafe fn do_thousands_sep();
    #[cxx(inherit = "_ZNKSt7__cxx118numpunctIcE11do_groupingEv")]
    unsafe fn do_grouping<'r>(&self, out: Out<'r, Text>) -> Returned<'r, Text>;
    #[cxx(inherit = "_ZNKSt7__cxx118numpunctIcE11do_truenameEv")]
    unsafe fn do_truename<'r>(&self, out: Out<'r, Text>) -> Returned<'r, Text>;
    #[cxx(inherit = "_ZNKSt7__cxx118numpunctIcE12do_falsenameEv")]
    unsafe fn do_falsename<'r>(&self, _: Out<'r, Text>) -> Returned<'r, Text>;

    // In C++, each of these calls a virtual function.
    #[cxx(nonvirtual = "_ZNKSt7__cxx118numpunctIcE13decimal_pointEv")]
    unsafe fn decimal_point(&self) -> c_char;
    #[cxx(nonvirtual = "_ZNKSt7__cxx118numpunctIcE13thousands_sepEv")]
    unsafe fn thousands_sep(&self) -> c_char;
    #[cxx(nonvirtual = "_ZNKSt7__cxx118numpunctIcE8truenameEv")]
    unsafe fn truename<'r>(&self, out: Out<'r, Text>) -> Returned<'r, Text>;
    #[cxx(nonvirtual = "_ZNKSt7__cxx118numpunctIcE9falsenameEv")]
    unsafe fn falsename<'r>(&self, out: Out<'r, Text>) -> Returned<'r, Text>;
}

#[cxx::interface("std::exception", extern)]
trait Exception {
    fn drop(&mut self);
    #[cxx(noexcept, inherit = "_ZNKSt9exception4whatEv")]
    unsafe fn what(&self) -> *const c_char;
}

#[cxx::interface("std::runtime_error", extern, layout(size = 16, align = 8, bases = [0]), constructed)]
trait RuntimeError: Exception {
    #[cxx(constructor = "_ZNSt13runtime_errorC2EPKc")]
    unsafe fn new(message: *const c_char);
    #[cxx(inherit = "_ZNSt13runtime_errorD2Ev")]
    unsafe fn drop(&mut self);
    #[cxx(overrides(Exception::what), inherit = "_ZNKSt13runtime_error4whatEv")]
    unsafe fn what();
}

/// It says what its second base's message is when it is dropped.
#[cxx::class("Emphatic": Punctuation, RuntimeError)]
struct Emphatic(&'static RefCell<Vec<String>>);

impl Punctuation for Emphatic {
    unsafe fn do_truename<'r>(&self, out: Out<'r, Text>) -> Returned<'r, Text> {
        // SAFETY: C++ has called this on an object.
        let plain = read(|out| unsafe { cxx::inherited(self).do_truename(out) });
        Text::write(out, format!("very, very, very {plain}"))
    }
}

impl Exception for Emphatic {}
impl RuntimeError for Emphatic {}

impl Drop for Emphatic {
    fn drop(&mut self) {
        // SAFETY: every `Emphatic` is put in an object, whose bases outlast it.
        let message = unsafe { CStr::from_ptr(cxx::this::<dyn Exception>(self).what()) };
        self.0.borrow_mut().push(message.to_str().unwrap().into());
    }
}

fn read(method: impl for<'r> FnOnce(Out<'r, Text>) -> Returned<'r, Text>) -> String {
    cxx::receive(pin!(Slot::new()), method).to_str().unwrap().into()
}

fn constructors(message: &'static CStr) -> impl cxx::Constructors<Emphatic> {
    // SAFETY: a facet with one reference belongs to its maker, and the message is a string.
    unsafe { (<dyn Punctuation>::new(1), <dyn RuntimeError>::new(message.as_ptr())) }
}

#[test]
fn slots_that_are_not_overridden_are_inherited() {
    let slot = pin!(Slot::new());
    let object =
        Object::construct(slot, constructors(c"oh"), || Emphatic(Box::leak(Box::default())));
    let base = object.base::<dyn Punctuation>();
    // SAFETY: these functions demand nothing.
    unsafe {
        assert_eq!([base.decimal_point() as u8, object.thousands_sep() as u8], *b".,");
        assert_eq!(read(|out| base.truename(out)), "very, very, very true");
        assert_eq!(read(|out| object.falsename(out)), "false");
        assert_eq!(read(|out| base.do_falsename(out)), "false");
        assert_eq!(CStr::from_ptr(object.base::<dyn Exception>().what()), c"oh");
    }
    assert!(Ref::is_forged(base) && Ref::is_forged(object.base::<dyn Exception>()));
}

#[test]
fn bases_outlast_the_value_however_the_object_ends() {
    let log = &*Box::leak(Box::default());
    drop(Object::construct(pin!(Slot::new()), constructors(c"dropped"), || Emphatic(log)));
    drop(Owned::<dyn Exception>::construct(constructors(c"deleted"), || Emphatic(log)));
    {
        let slot = pin!(Slot::new());
        let object = Object::construct(slot, constructors(c"destroyed"), || Emphatic(log));
        // SAFETY: the object is not used again.
        unsafe { Ref::destroy(object.base::<dyn RuntimeError>()) };
        assert!(Object::is_destroyed(&object));
    }
    assert_eq!(*log.borrow(), ["dropped", "deleted", "destroyed"]);
}

#[test]
fn bases_are_destroyed_if_the_value_cannot_be_made() {
    static DESTROYED: AtomicBool = AtomicBool::new(false);

    #[unsafe(no_mangle)]
    extern "C" fn destroy_witness(_: *mut u8) {
        DESTROYED.store(true, Ordering::Relaxed);
    }

    #[cxx::interface("Witness", constructed)]
    trait Witness {
        #[cxx(inherit = "destroy_witness")]
        unsafe fn drop(&mut self);
    }

    #[cxx::class("Unmade": Witness)]
    struct Unmade;

    impl Witness for Unmade {}

    let attempt = std::panic::catch_unwind(|| {
        // SAFETY: the class is only its vtable pointer.
        let constructor = unsafe { cxx::Constructor::<dyn Witness, _>::new(|_| {}) };
        Owned::<dyn Witness>::construct(constructor, || -> Unmade { panic!("no value") });
    });
    assert!(attempt.is_err() && DESTROYED.load(Ordering::Relaxed));
}

#[test]
fn libstdcxx_grows_a_string_of_any_length_that_rust_made() {
    unsafe extern "C" {
        #[link_name = "_ZNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE9push_backEc"]
        fn push_back(string: *mut Text, letter: u8);
        #[link_name = "_ZNKSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEE5c_strEv"]
        fn c_str(string: *const Text) -> *const c_char;
    }
    for length in 0..40 {
        let (slot, expected) = (pin!(Slot::new()), "x".repeat(length));
        let mut string = cxx::receive(slot, |out| Text::write(out, &expected));
        // SAFETY: the string is valid, and is not moved.
        unsafe {
            assert_eq!(CStr::from_ptr(c_str(&*string)).to_str(), Ok(&*expected));
            push_back(string.as_mut().get_unchecked_mut(), 0xff);
        }
        assert_eq!(string.as_bytes(), [expected.as_bytes(), b"\xff"].concat());
        assert!(string.to_str().is_err());
    }
}

#[test]
fn strings_and_views_hold_any_bytes_in_either_layout() {
    fn round_trip<L: cxx::Library>() {
        let slot = pin!(Slot::new());
        let mut string = cxx::receive(slot, |out| StdString::<L>::write(out, ""));
        for length in (0..50).chain((0..50).rev()) {
            let bytes = Vec::from_iter(0..length);
            string.as_mut().assign(&bytes);
            assert_eq!(StringView::<L>::new(string.as_bytes()).as_bytes(), bytes);
        }
        // SAFETY: this is a default `string_view`, whose pointer is null.
        assert_eq!(unsafe { std::mem::zeroed::<StringView<L>>() }.to_str(), Ok(""));
    }
    round_trip::<Libstdcxx>();
    round_trip::<Libcxx>();
}
