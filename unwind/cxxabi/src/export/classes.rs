//! The classes whose vtables and `type_info` objects compilers expect of the runtime.
//!
//! For a mangled name, `_ZTS` is the name as a string, `_ZTI` the `type_info` and `_ZTV` the vtable.
//! `D1` and `D2` are destructors, and `D0` also frees the object.

/// Assembly for a `type_info` of the class `__cxxabiv1::$kind`, with what that class adds.
#[doc(hidden)]
#[macro_export]
macro_rules! __type_info {
    ($name:expr, $kind:literal $(, $more:expr)*) => {
        concat!(
            $crate::__object!(concat!("_ZTS", $name), ".asciz \"", $name, "\""),
            $crate::__object!(
                concat!("_ZTI", $name),
                ".dc.a _ZTVN10__cxxabiv1", $kind, "E + ", $crate::__address_point!(), ", _ZTS", $name $(, ", ", $more)*
            ),
        )
    };
}

/// Defines a class. `$nested` is its name as part of a member's, and `$slot` are its virtual functions
/// after the destructors. Those do nothing, unless it has its `own`.
#[doc(hidden)]
#[macro_export]
macro_rules! __class {
    ($name:expr, $nested:expr, $base:tt, [$($slot:expr),*]) => {
        $crate::__class!(own $name, $nested, $base, [$($slot),*]);
        ::core::arch::global_asm!(
            $crate::__function!(".globl", concat!("_ZN", $nested, "D0Ev"), $crate::__jump!("_ZdlPv")),
            $crate::__function!(".globl", concat!("_ZN", $nested, "D1Ev"), "ret\n"),
            $crate::__function!(".globl", concat!("_ZN", $nested, "D2Ev"), "ret\n"),
        );
    };
    (own $name:expr, $nested:expr, $base:tt, [$($slot:expr),*]) => {
        ::core::arch::global_asm!(
            $crate::__class!(type_info $name, $base),
            $crate::__object!(
                concat!("_ZTV", $name),
                ".dc.a 0, _ZTI", $name, ", _ZN", $nested, "D1Ev, _ZN", $nested, "D0Ev" $(, ", ", $slot)*
            ),
        );
    };
    (type_info $name:expr, ()) => {
        $crate::__type_info!($name, "17__class_type_info")
    };
    (type_info $name:expr, ($base:expr)) => {
        $crate::__type_info!($name, "20__si_class_type_info", concat!("_ZTI", $base))
    };
}

/// Defines standard exceptions, each with its base.
#[doc(hidden)]
#[macro_export]
macro_rules! __exceptions {
    ($($class:ident: $name:literal $base:tt,)*) => {$(
        extern "C" fn $class() -> *const u8 {
            concat!("std::", stringify!($class), "\0").as_ptr()
        }
        $crate::__class!($name, $name, $base, [concat!("_ZNK", $name, "4whatEv")]);
        ::core::arch::global_asm!(
            $crate::__function!(".globl", concat!("_ZNK", $name, "4whatEv"), $crate::__jump!("{}")),
            sym $class,
        );
    )*};
}

/// Defines classes of the namespace `__cxxabiv1`, each with its base and its virtual functions.
#[doc(hidden)]
#[macro_export]
macro_rules! __abi_classes {
    ($($name:literal $base:tt $slots:tt,)*) => {$(
        $crate::__class!(concat!("N10__cxxabiv1", $name, "E"), concat!("10__cxxabiv1", $name), $base, $slots);
    )*};
}

/// The virtual functions of a kind of `type_info`, in the order that libstdc++'s headers declare them.
#[doc(hidden)]
#[macro_export]
macro_rules! __slots {
    (plain $is_function:literal) => {
        concat!(
            "_ZNKSt9type_info14__is_pointer_pEv, _ZNK", $is_function, "15__is_function_pEv, ",
            "_ZNKSt9type_info10__do_catchEPKS_PPvj, ",
            "_ZNKSt9type_info11__do_upcastEPKN10__cxxabiv117__class_type_infoEPPv",
        )
    };
    (pointer $is_pointer:literal, $pointer_catch:literal) => {
        concat!(
            "_ZNK", $is_pointer, "14__is_pointer_pEv, _ZNKSt9type_info15__is_function_pEv, ",
            "_ZNK10__cxxabiv117__pbase_type_info10__do_catchEPKSt9type_infoPPvj, ",
            "_ZNKSt9type_info11__do_upcastEPKN10__cxxabiv117__class_type_infoEPPv, ",
            "_ZNK10__cxxabiv1", $pointer_catch,
        )
    };
    (class $own:expr) => {
        concat!(
            "_ZNKSt9type_info14__is_pointer_pEv, _ZNKSt9type_info15__is_function_pEv, ",
            "_ZNK10__cxxabiv117__class_type_info10__do_catchEPKSt9type_infoPPvj, ",
            "_ZNK10__cxxabiv117__class_type_info11__do_upcastEPKS0_PPv, ", $own,
        )
    };
    (derived $kind:literal, $difference:literal) => {
        $crate::__slots!(class concat!(
            "_ZNK10__cxxabiv1", $kind, "11__do_upcastEPKNS_17__class_type_infoEPKvRNS1_15__upcast_resultE, ",
            "_ZNK10__cxxabiv1", $kind, "12__do_dyncastE", $difference, "NS_17__class_type_info10__sub_kindEPKS1_PKvS4_S6_RNS1_16__dyncast_resultE, ",
            "_ZNK10__cxxabiv1", $kind, "20__do_find_public_srcE", $difference, "PKvPKNS_17__class_type_infoES2_",
        ))
    };
}

/// Defines the `type_info` of each fundamental type `T`, of `T *` and of `const T *`.
#[doc(hidden)]
#[macro_export]
macro_rules! __fundamental_types {
    ($($name:literal)*) => {$(
        ::core::arch::global_asm!(
            $crate::__type_info!($name, "23__fundamental_type_info"),
            $crate::__type_info!(concat!("P", $name), "19__pointer_type_info", "0", concat!("_ZTI", $name)),
            $crate::__type_info!(concat!("PK", $name), "19__pointer_type_info", "1", concat!("_ZTI", $name)),
        );
    )*};
}

#[doc(hidden)]
#[macro_export]
macro_rules! __classes {
    ($size:literal, $difference:literal) => {
        $crate::__fundamental_types! {
            "v" "Dn" "b" "w" "c" "a" "h" "Du" "Ds" "Di" "s" "t" "i" "j" "l" "m" "x" "y" "n" "o"
            "f" "d" "e" "Dd" "De" "Df" "Dh" "DF16_" "DF16b" "DF32_" "DF32x" "DF64_" "DF64x" "DF128_"
        }
        $crate::__architecture_types!();

        $crate::__exceptions! {
            exception: "St9exception" (),
            bad_exception: "St13bad_exception" ("St9exception"),
            bad_cast: "St8bad_cast" ("St9exception"),
            bad_typeid: "St10bad_typeid" ("St9exception"),
            bad_alloc: "St9bad_alloc" ("St9exception"),
            bad_array_length: "St16bad_array_length" ("St9bad_alloc"),
            bad_array_new_length: "St20bad_array_new_length" ("St9bad_alloc"),
        }
        // Their copies for transactional memory, which `libstdc++.a` names.
        $crate::__forwarding_functions! { ".globl":
            "_ZGTtNKSt9exceptionD1Ev" | "_ZGTtNKSt13bad_exceptionD1Ev" => "_ZNSt9exceptionD1Ev",
            "_ZGTtNKSt9exception4whatEv" => "_ZNKSt9exception4whatEv",
            "_ZGTtNKSt13bad_exception4whatEv" => "_ZNKSt13bad_exception4whatEv",
        }
        $crate::__class!(own "St16nested_exception", "St16nested_exception", (), []);
        $crate::__functions! { ".globl":
            "_ZNSt16nested_exceptionD0Ev" => pointer::destroy_nested::<F, true>,
            "_ZNSt16nested_exceptionD1Ev" | "_ZNSt16nested_exceptionD2Ev" => pointer::destroy_nested::<F, false>,
        }

        $crate::__class!("St9type_info", "St9type_info", (), [$crate::__slots!(plain "St9type_info")]);
        $crate::__abi_classes! {
            "15__forced_unwind" () ["__cxa_pure_virtual"],
            "19__foreign_exception" () ["__cxa_pure_virtual"],
            "23__fundamental_type_info" ("St9type_info") [$crate::__slots!(plain "St9type_info")],
            "17__array_type_info" ("St9type_info") [$crate::__slots!(plain "St9type_info")],
            "16__enum_type_info" ("St9type_info") [$crate::__slots!(plain "St9type_info")],
            "20__function_type_info" ("St9type_info") [$crate::__slots!(plain "10__cxxabiv120__function_type_info")],
            "17__pbase_type_info" ("St9type_info") [$crate::__slots!(
                pointer "St9type_info", "17__pbase_type_info15__pointer_catchEPKS0_PPvj"
            )],
            "19__pointer_type_info" ("N10__cxxabiv117__pbase_type_infoE") [$crate::__slots!(
                pointer "10__cxxabiv119__pointer_type_info",
                "19__pointer_type_info15__pointer_catchEPKNS_17__pbase_type_infoEPPvj"
            )],
            "29__pointer_to_member_type_info" ("N10__cxxabiv117__pbase_type_infoE") [$crate::__slots!(
                pointer "St9type_info",
                "29__pointer_to_member_type_info15__pointer_catchEPKNS_17__pbase_type_infoEPPvj"
            )],
            "17__class_type_info" ("St9type_info") [$crate::__slots!(class concat!(
                "_ZNK10__cxxabiv117__class_type_info11__do_upcastEPKS0_PKvRNS0_15__upcast_resultE, ",
                "_ZNK10__cxxabiv117__class_type_info12__do_dyncastE", $difference, "NS0_10__sub_kindEPKS0_PKvS3_S5_RNS0_16__dyncast_resultE, ",
                "_ZNK10__cxxabiv117__class_type_info20__do_find_public_srcE", $difference, "PKvPKS0_S2_",
            ))],
            "20__si_class_type_info" ("N10__cxxabiv117__class_type_infoE") [$crate::__slots!(derived "20__si_class_type_info", $difference)],
            "21__vmi_class_type_info" ("N10__cxxabiv117__class_type_infoE") [$crate::__slots!(derived "21__vmi_class_type_info", $difference)],
        }
        $crate::__functions! { ".globl":
            "_ZNKSt9type_info14__is_pointer_pEv"
                | "_ZNKSt9type_info15__is_function_pEv"
                | "_ZNKSt9type_info11__do_upcastEPKN10__cxxabiv117__class_type_infoEPPv" => matching::answer::<false>,
            "_ZNK10__cxxabiv119__pointer_type_info14__is_pointer_pEv"
                | "_ZNK10__cxxabiv120__function_type_info15__is_function_pEv" => matching::answer::<true>,
            "_ZNKSt9type_info10__do_catchEPKS_PPvj" => matching::catch_same,
            "_ZNK10__cxxabiv117__class_type_info10__do_catchEPKSt9type_infoPPvj" => matching::catch_class,
            "_ZNK10__cxxabiv117__class_type_info11__do_upcastEPKS0_PPv" => matching::upcast,
            "_ZNK10__cxxabiv117__pbase_type_info10__do_catchEPKSt9type_infoPPvj" => matching::catch_pointer,
            "_ZNK10__cxxabiv117__pbase_type_info15__pointer_catchEPKS0_PPvj" => matching::catch_pointee,
            "_ZNK10__cxxabiv119__pointer_type_info15__pointer_catchEPKNS_17__pbase_type_infoEPPvj"
                => matching::catch_object_pointee,
            "_ZNK10__cxxabiv129__pointer_to_member_type_info15__pointer_catchEPKNS_17__pbase_type_infoEPPvj"
                => matching::catch_member_pointee,
            "_ZNK10__cxxabiv117__class_type_info20__do_find_public_srcE" $difference "PKvPKS0_S2_"
                | "_ZNK10__cxxabiv120__si_class_type_info20__do_find_public_srcE" $difference "PKvPKNS_17__class_type_infoES2_"
                | "_ZNK10__cxxabiv121__vmi_class_type_info20__do_find_public_srcE" $difference "PKvPKNS_17__class_type_infoES2_"
                => cast::find_public_source,
            "_ZNK10__cxxabiv117__class_type_info11__do_upcastEPKS0_PKvRNS0_15__upcast_resultE"
                | "_ZNK10__cxxabiv120__si_class_type_info11__do_upcastEPKNS_17__class_type_infoEPKvRNS1_15__upcast_resultE"
                | "_ZNK10__cxxabiv121__vmi_class_type_info11__do_upcastEPKNS_17__class_type_infoEPKvRNS1_15__upcast_resultE"
                => cast::refuse::<S>,
            "_ZNK10__cxxabiv117__class_type_info12__do_dyncastE" $difference "NS0_10__sub_kindEPKS0_PKvS3_S5_RNS0_16__dyncast_resultE"
                | "_ZNK10__cxxabiv120__si_class_type_info12__do_dyncastE" $difference "NS_17__class_type_info10__sub_kindEPKS1_PKvS4_S6_RNS1_16__dyncast_resultE"
                | "_ZNK10__cxxabiv121__vmi_class_type_info12__do_dyncastE" $difference "NS_17__class_type_info10__sub_kindEPKS1_PKvS4_S6_RNS1_16__dyncast_resultE"
                => cast::cast_for_libsupcxx::<S>,
        }
    };
}
