//! Reaching variables, in every model.

use crate::support::Model::{Descriptor, GeneralDynamic, InitialExec, LargeDescriptor};
use crate::support::{Loader, Model, copies};
use crate::{OURS, RESERVED, USUAL, agreed};
use xtask::paths::Scratch;

/// The models in which one module can refer to another's variable.
const IMPORTING: [Model; 3] = [GeneralDynamic, InitialExec, Descriptor];

#[test]
fn first_write_after_dlopen_is_kept() {
    for model in [GeneralDynamic, Descriptor] {
        let folder = Scratch::new("first-write");
        let libraries = copies(&model.variables(&[]), 200, &folder);
        for loader in [Loader::System].iter().chain(RESERVED) {
            let run = loader.case("first_write_is_kept", &libraries);
            let poison = "glibc.malloc.perturb=165:glibc.malloc.tcache_count=0";
            assert_eq!(run.env("GLIBC_TUNABLES", poison).stdout(), "200\n");
        }
    }
}

#[test]
fn every_model_works_in_old_new_and_recycled_threads() {
    for model in Model::ALL {
        agreed(USUAL, "old_and_new_threads", &[model.variables(&[])]);
        agreed(USUAL, "loaded_before_any_thread", &[model.variables(&[])]);
    }
}

#[test]
fn over_aligned_data_is_aligned() {
    for library in [
        GeneralDynamic.variables(&["ALIGN=256"]),
        GeneralDynamic.variables(&["ALIGN=65536"]),
        Descriptor.variables(&["ALIGN=256"]),
    ] {
        agreed(USUAL, "old_and_new_threads", &[library]);
    }
    agreed(RESERVED, "old_and_new_threads", &[InitialExec.variables(&["ALIGN=64"])]);
}

#[test]
fn a_library_inherits_nothing_from_the_one_whose_id_it_takes() {
    let mut libraries = Model::ALL.map(|model| model.variables(&[])).to_vec();
    libraries.insert(3, InitialExec.variables(&["INITIAL=7"]));
    agreed(USUAL, "one_after_another", &libraries);
}

#[test]
fn dlsym_gives_the_calling_threads_variable() {
    for model in Model::ALL {
        agreed(USUAL, "dlsym", &[model.variables(&[])]);
    }
}

#[test]
fn a_plugin_reaches_the_programs_variable() {
    for model in IMPORTING {
        let importer = [model.importer("host_value").build()];
        agreed(USUAL, "programs_variable", &importer);
        agreed(&[Loader::Starved], "programs_variable", &importer);
    }
}

#[test]
fn a_plugin_reaches_a_variable_of_a_library_that_glibc_opened() {
    for (owner, importer) in [
        (GeneralDynamic, GeneralDynamic),
        (LargeDescriptor, Descriptor),
        (InitialExec, InitialExec),
    ] {
        let owner = owner.variables(&[]);
        let importer = importer.importer("value").needs(&owner).build();
        agreed(USUAL, "variable_of_a_library_that_glibc_opened", &[owner, importer]);
    }
}

#[test]
fn a_plugin_reaches_a_variable_of_an_earlier_plugin() {
    let owner = GeneralDynamic.variables(&[]);
    for model in IMPORTING {
        let importer = model.importer("value").needs(&owner).build();
        agreed(USUAL, "variable_of_an_earlier_library", &[&owner, &importer]);
    }
}

#[test]
fn a_variable_in_use_is_not_moved_for_an_initial_exec_reference() {
    let owner = GeneralDynamic.variables(&[]);
    let importer = InitialExec.importer("value").needs(&owner).build();
    let message = agreed(OURS, "initial_exec_reference_to_a_variable_in_use", &[&owner, &importer]);
    assert!(message.contains("libimporter.so") && message.contains("already in use"), "{message}");
}

#[test]
fn an_undefined_weak_variable_has_a_null_address() {
    agreed(USUAL, "undefined_weak", &[Descriptor.importer("nowhere").build()]);
    agreed(OURS, "undefined_weak", &[GeneralDynamic.importer("nowhere").build()]);
}

#[test]
fn a_descriptor_preserves_every_register() {
    let library = Descriptor.library("registers.c").build();
    agreed(&[OURS, &[Loader::Starved]].concat(), "registers", &[library]);
}

#[test]
fn threads_open_use_and_close_at_once() {
    agreed(OURS, "all_at_once", &Model::ALL.map(|model| model.variables(&[])));
}

#[test]
fn dl_iterate_phdr_reports_the_programs_block() {
    agreed(USUAL, "programs_block_is_reported", &[""; 0]);
}
