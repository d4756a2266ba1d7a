//! The functions that compiled code and libstdc++'s headers call. Those that a program may replace are weak.

#[doc(hidden)]
#[macro_export]
macro_rules! __language_support {
    ($size:literal, $difference:literal, $raise:literal, $reraise:literal) => {
        $crate::__throwing_functions! { ".globl", $raise:
            "__cxa_throw" => throw::throw::<F>,
            "__cxa_bad_cast" => throw::bad_cast::<F>,
            "__cxa_bad_typeid" => throw::bad_typeid::<F>,
            "__cxa_throw_bad_array_length" => throw::bad_array_length::<F>,
            "__cxa_throw_bad_array_new_length" => throw::bad_array_new_length::<F>,
            "_ZSt17rethrow_exceptionNSt15__exception_ptr13exception_ptrE" => pointer::rethrow::<F>,
        }
        // What these throw may be the forced unwinding of a thread, which must go on as that.
        $crate::__throwing_functions! { ".globl", $reraise:
            "__cxa_rethrow" => throw::rethrow::<F>,
            "__cxa_end_catch" => catch::end::<F>,
            "__cxa_call_unexpected" => unexpected::broken::<F>,
            "_ZSt10unexpectedv" => unexpected::unexpected::<F>,
            "__cxa_vec_new" => support::new_array::<F>,
            "__cxa_vec_new2" | "__cxa_vec_new3" => support::new_array_with::<F>,
            "__cxa_vec_ctor" => support::construct_array::<F>,
            "__cxa_vec_cctor" => support::copy_array::<F>,
            "__cxa_vec_dtor" => support::destroy_array::<F>,
            "__cxa_vec_delete" => support::delete_array::<F>,
            "__cxa_vec_delete2" | "__cxa_vec_delete3" => support::delete_array_with::<F>,
        }
        $crate::__functions! { ".globl":
            "__cxa_allocate_exception" => memory::allocate_object::<S>,
            "__cxa_free_exception" => memory::free_object::<S>,
            "__cxa_allocate_dependent_exception" => memory::allocate_header::<S>,
            "__cxa_free_dependent_exception" => memory::free_header::<S>,
            "_ZN9__gnu_cxx9__freeresEv" => memory::free_spares::<S>,
            "__cxa_init_primary_exception" => throw::initialise::<F>,
            "__cxa_begin_catch" => catch::begin::<F>,
            "__cxa_get_exception_ptr" => catch::peek::<F>,
            "__cxa_current_exception_type" => catch::current_type::<S>,
            "__cxa_get_globals" | "__cxa_get_globals_fast" => catch::globals::<S>,
            "_ZSt18uncaught_exceptionv" => catch::is_any_uncaught::<S>,
            "_ZSt19uncaught_exceptionsv" => catch::uncaught::<S>,
            "__cxa_call_terminate" => terminate::from_landing_pad::<F>,
            "_ZSt9terminatev" => terminate::terminate::<F>,
            "_ZSt13get_terminatev" => terminate::handler,
            "_ZSt13set_terminatePFvvE" => terminate::set_handler,
            "_ZSt14get_unexpectedv" => unexpected::handler,
            "_ZSt14set_unexpectedPFvvE" => unexpected::set_handler,
            "_ZSt15get_new_handlerv" => support::new_handler,
            "_ZSt15set_new_handlerPFvvE" => support::set_new_handler,
            "__cxa_vec_cleanup" => support::clean_up_array::<F>,
            "__dynamic_cast" => cast::dynamic_cast,
            "_ZNSt15__exception_ptr13exception_ptrC1EPv"
                | "_ZNSt15__exception_ptr13exception_ptrC2EPv" => pointer::construct,
            "_ZNSt15__exception_ptr13exception_ptr9_M_addrefEv" => pointer::retain,
            "_ZNSt15__exception_ptr13exception_ptr10_M_releaseEv" => pointer::release::<F>,
            "_ZNKSt15__exception_ptr13exception_ptr6_M_getEv" => pointer::get,
            "_ZNKSt15__exception_ptr13exception_ptr20__cxa_exception_typeEv" => pointer::type_info,
            "_ZNKSt15__exception_ptr13exception_ptr21_M_exception_ptr_castERKSt9type_info" => pointer::cast,
        }
        ::core::arch::global_asm!(
            $crate::__function!(".globl", "_ZSt17current_exceptionv", $crate::__return_in_memory!("{}")),
            $crate::__object!("_ZSt7nothrow", ".byte 0"),
            sym pointer::current::<S>,
        );

        $crate::__functions! { ".weak":
            // With this one and `__cxa_call_unexpected`, the unwinder knows whose personality routine it has.
            "_ZN9__gnu_cxx27__verbose_terminate_handlerEv" => terminate::explain::<F>,
            "__cxa_pure_virtual" => terminate::pure_virtual::<F>,
            "__cxa_deleted_virtual" => terminate::deleted_virtual::<F>,
            "__cxa_guard_acquire" => support::acquire_guard::<F>,
            "__cxa_guard_release" => support::release_guard::<S, true>,
            "__cxa_guard_abort" => support::release_guard::<S, false>,
            "_ZSt11_Hash_bytesPKv" $size $size => support::murmur,
            "_ZSt15_Fnv_hash_bytesPKv" $size $size => support::fnv,
            // The headers have had these inline since GCC 11.
            "_ZNSt15__exception_ptr13exception_ptrC1Ev"
                | "_ZNSt15__exception_ptr13exception_ptrC2Ev" => pointer::construct_null,
            "_ZNSt15__exception_ptr13exception_ptrC1ERKS0_"
                | "_ZNSt15__exception_ptr13exception_ptrC2ERKS0_" => pointer::copy,
            "_ZNSt15__exception_ptr13exception_ptrD1Ev"
                | "_ZNSt15__exception_ptr13exception_ptrD2Ev" => pointer::release::<F>,
            "_ZNSt15__exception_ptr13exception_ptraSERKS0_" => pointer::assign::<F>,
            "_ZNSt15__exception_ptr13exception_ptr4swapERS0_" => pointer::swap,
            "_ZNSt15__exception_ptreqERKNS_13exception_ptrES2_" => pointer::compare::<true>,
            "_ZNSt15__exception_ptrneERKNS_13exception_ptrES2_" => pointer::compare::<false>,
        }

        // `_Znw` is `new`, `_Zna` is `new[]`, `_Zdl` is `delete` and `_Zda` is `delete[]`.
        $crate::__throwing_functions! { ".weak", $reraise:
            "_Znw" $size => support::new::<F>,
            "_Znw" $size "St11align_val_t" => support::new_aligned::<F>,
            "_Znw" $size "RKSt9nothrow_t" => support::new_or_null::<F, false, false>,
            "_Zna" $size "RKSt9nothrow_t" => support::new_or_null::<F, true, false>,
            "_Znw" $size "St11align_val_tRKSt9nothrow_t" => support::new_or_null::<F, false, true>,
            "_Zna" $size "St11align_val_tRKSt9nothrow_t" => support::new_or_null::<F, true, true>,
        }
        $crate::__functions! { ".weak":
            "_ZdlPv" | "_ZdlPvSt11align_val_t" => support::delete::<S>,
            "_ZdlPv" $size "St11align_val_t" => support::delete_sized_aligned::<false>,
            "_ZdaPv" $size "St11align_val_t" => support::delete_sized_aligned::<true>,
        }
        $crate::__forwarding_functions! { ".weak":
            "_Zna" $size => concat!("_Znw", $size),
            "_Zna" $size "St11align_val_t" => concat!("_Znw", $size, "St11align_val_t"),
            "_ZdaPv" | "_ZdlPv" $size | "_ZdlPvRKSt9nothrow_t" => "_ZdlPv",
            "_ZdaPv" $size | "_ZdaPvRKSt9nothrow_t" => "_ZdaPv",
            "_ZdaPvSt11align_val_t" | "_ZdlPvSt11align_val_tRKSt9nothrow_t" => "_ZdlPvSt11align_val_t",
            "_ZdaPvSt11align_val_tRKSt9nothrow_t" => "_ZdaPvSt11align_val_t",
            // Only the C library knows when a thread ends.
            "__cxa_thread_atexit" => "__cxa_thread_atexit_impl",
        }
    };
}
