//! Finds the objects that nothing holds any more.
//!
//! Dependencies can form cycles, so counting references is not enough. An object that loses a reason
//! to stay is *doubted*, together with all that it holds. Those that are also held from outside that
//! set are cleared, with all that they hold, and the rest go. The work is proportional to that set,
//! not to everything loaded, and allocates nothing.

use core::cell::{Cell, RefCell};
use core::cmp::Reverse;
use core::mem;

use crate::state::{Links, Loader, Object, Tables};
use crate::support::{List, OutOfMemory, Shared, sort};

pub(crate) struct Collector {
    pub doubted: RefCell<List<Shared<Object>>>,
    /// Working space. Like `doubted`, it has room for every object.
    pub spare: RefCell<List<Shared<Object>>>,
    /// Whether `doubted` holds only what has been found unused, in the order of finalising.
    pub verdict_stands: Cell<bool>,
    /// Loads and collections in progress, which the holder of the load lock has begun.
    postponements: Cell<usize>,
    pub exiting: Cell<bool>,
}

impl Collector {
    pub const fn new() -> Self {
        Self {
            doubted: RefCell::new(List::new()),
            spare: RefCell::new(List::new()),
            verdict_stands: Cell::new(false),
            postponements: Cell::new(0),
            exiting: Cell::new(false),
        }
    }

    pub fn make_room(&self, objects: usize) -> Result<(), OutOfMemory> {
        [&self.doubted, &self.spare].into_iter().try_for_each(|list| {
            let mut list = list.borrow_mut();
            let missing = objects.max(16).saturating_sub(list.len());
            list.make_room(missing)
        })
    }

    /// Adds one to a count of an object's reasons to stay.
    pub fn count_up(&self, count: &Cell<usize>) {
        count.update(|count| count + 1);
        self.verdict_stands.set(false);
    }

    pub fn count_down(&self, count: &Cell<usize>, object: &Shared<Object>, tables: &Tables) {
        count.update(|count| count.saturating_sub(1));
        self.doubt(object, tables);
    }

    pub fn doubt(&self, object: &Shared<Object>, tables: &Tables) {
        let links = object.links(tables);
        if !links.is_anchored() && !links.doubted.replace(true) {
            self.doubted.borrow_mut().push(object.clone());
            self.verdict_stands.set(false);
        }
    }

    pub fn has_work(&self) -> bool {
        self.is_free() && self.doubted.try_borrow().is_ok_and(|doubted| !doubted.is_empty())
    }

    fn is_free(&self) -> bool {
        self.postponements.get() == 0 && !self.exiting.get()
    }

    /// What would be unloaded if one handle of `library` were closed, and no thread had destructors
    /// pending for it or its dependencies. The caller holds the load lock.
    #[cfg(feature = "hosted")]
    pub fn unused_but_for_pins(
        &self,
        library: &Shared<Object>,
        tables: &Tables,
    ) -> Result<List<Shared<Object>>, OutOfMemory> {
        if !self.is_free() {
            return Ok(List::new());
        }
        let (opens, group) = (&library.links(tables).opens, library.links(tables).group.borrow());
        let mut pins = List::with_room(group.len())?;
        pins.extend(group.iter().map(|object| object.links(tables).pins.take()));
        self.count_down(opens, library, tables);
        self.judge(tables);
        self.count_up(opens);
        group
            .iter()
            .zip(pins.iter())
            .for_each(|(object, &count)| object.links(tables).pins.set(count));
        List::copy_of(&self.doubted.borrow())
    }

    /// For the child of a `fork`, in which the thread that held the load lock is gone.
    pub fn forget_operation(&self) {
        self.postponements.set(0);
        self.verdict_stands.set(false);
        while let Some(object) = self.spare.borrow_mut().pop() {
            mem::forget(object);
        }
    }

    /// Narrows `doubted` to the objects that nothing in use holds.
    pub fn judge(&self, tables: &Tables) {
        let mut position = 0;
        while let Some(object) = self.doubted_at(position) {
            object.links(tables).doubted_holders.set(0);
            object.links(tables).for_each_held(|held| self.doubt(held, tables));
            position += 1;
        }
        let (mut doubted, mut cleared) = (self.doubted.borrow_mut(), self.spare.borrow_mut());
        for object in doubted.iter() {
            object.links(tables).for_each_held(|held| {
                held.links(tables).doubted_holders.update(|count| count.wrapping_add(1))
            });
        }
        for object in doubted.iter() {
            let links = object.links(tables);
            if links.is_anchored() || links.holders.get() > links.doubted_holders.get() {
                links.doubted.set(false);
                cleared.push(object.clone());
            }
        }
        while let Some(object) = cleared.pop() {
            object.links(tables).for_each_held(|held| {
                cleared.extend(held.links(tables).doubted.take().then(|| held.clone()))
            });
        }
        doubted.retain(|object| object.links(tables).doubted.get());
        sort_for_finalising(&mut doubted, tables, false);
        self.verdict_stands.set(true);
    }

    pub fn doubted_at(&self, position: usize) -> Option<Shared<Object>> {
        self.doubted.borrow().get(position).cloned()
    }
}

/// Puts `objects` in the order of their finalisers: latest initialised first, but nothing before what
/// holds it. `at_exit`, what was loaded earlier goes earlier, because its finalisers may use a library
/// that it opened.
pub(crate) fn sort_for_finalising(objects: &mut [Shared<Object>], tables: &Tables, at_exit: bool) {
    for links in objects.iter().map(|object| object.links(tables)) {
        links.rank.set((if at_exit { links.load.get() } else { 0 }, 0));
    }
    let (mut is_settled, mut passes) = (objects.len() < 2, 0);
    while !mem::replace(&mut is_settled, true) {
        passes += 1;
        for holder in objects.iter().map(|object| object.links(tables)) {
            holder.for_each_held(|held| {
                let (links, (load, step)) = (held.links(tables), holder.rank.get());
                // Say a plugin has bound to a helper that was opened after it. With the same
                // rank the helper, being initialised later, would be finalised first, and the
                // plugin's finalisers could not use it. So the helper goes one step further.
                // In a cycle the steps would never end, so they stop after a pass for each object.
                let is_later = links.order.get() > holder.order.get() && passes <= objects.len();
                let least = (load, step + u32::from(is_later));
                if !held.is_program && links.rank.get() < least {
                    links.rank.set(least);
                    is_settled = false;
                }
            });
        }
    }
    sort::by_key(objects, |object| {
        let links = object.links(tables);
        (links.rank.get(), Reverse(links.order.get()))
    });
}

impl Links {
    /// Whether it stays whatever happens to other objects.
    pub fn is_anchored(&self) -> bool {
        self.opens.get() != 0 || self.pins.get() != 0 || self.permanent.get()
    }

    pub fn for_each_held(&self, visit: impl FnMut(&Shared<Object>)) {
        self.needed.borrow().iter().chain(self.bound.borrow().iter()).for_each(visit);
    }
}

impl Tables {
    pub fn postpone_unloading(&self) -> Postponed {
        self.collector.postponements.update(|count| count + 1);
        Postponed(self.loader)
    }
}

/// Nothing is unloaded while this lives.
pub(crate) struct Postponed(&'static Loader);

impl Drop for Postponed {
    fn drop(&mut self) {
        self.0.tables().collector.postponements.update(|count| count.saturating_sub(1));
    }
}

/// Keeps a library loaded, as a pending `thread_local` destructor must.
///
/// A closed library goes at the next open or close after its last pin does. Its finalisers must not
/// run on an exiting thread, which they may want to join.
#[derive(Debug)]
pub struct Pin(pub(crate) Shared<Object>);

impl Drop for Pin {
    fn drop(&mut self) {
        let tables = self.0.loader.tables();
        tables.collector.count_down(&self.0.links(&tables).pins, &self.0, &tables);
    }
}

impl Loader {
    /// Keeps the library that holds `address` loaded, without waiting for any open or close.
    /// `None` if the address is in none of this loader's objects.
    pub fn pin(&'static self, address: usize) -> Option<Pin> {
        let tables = self.tables();
        let object = tables.object_at(address)?;
        tables.collector.count_up(&object.links(&tables).pins);
        Some(Pin(object))
    }
}
