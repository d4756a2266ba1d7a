//! The unwinder with no cache, as a library to preload: every frame takes the slow path.

use underpin_unwind::tables::DlFindObject;
use underpin_unwind::{Unwinder, export_unwinder};

static UNWINDER: Unwinder<DlFindObject, 0> = Unwinder::new(DlFindObject);
export_unwinder!(UNWINDER);
