//! Macros that define C functions, in the crate that becomes a shipped file.

/// Exports C functions, each with the contract that its C header gives it.
#[doc(hidden)]
#[macro_export]
macro_rules! __c_symbols {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)? { $($body:tt)* })*) => {$(
        #[unsafe(no_mangle)]
        #[allow(unused_unsafe)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the C caller upholds that contract.
            unsafe { $($body)* }
        }
    )*};
}

/// Exports C functions that pass their `$count` arguments on to `$target`, and then their caller.
#[doc(hidden)]
#[macro_export]
macro_rules! __export_with_caller {
    ($($name:ident = $count:tt, $target:path;)*) => {$(
        #[unsafe(naked)]
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name() {
            $crate::pass_caller!($count, $target)
        }
    )*};
}
