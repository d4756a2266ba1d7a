//! Unloading: finds the objects that nothing holds any more, finalises them, and unmaps them.
//!
//! Dependencies can form cycles, so counting references is not enough. An object that loses a reason
//! to stay is *doubted*, together with all that it holds. Those that are also held from outside that
//! set are cleared, with all that they hold, and the rest go. The work is proportional to that set,
//! not to everything loaded, and allocates nothing: it is also how a failed load is rolled back.

pub(crate) mod reasons;

use alloc::vec::Vec;
use core::cell::{Cell, RefCell};
use core::cmp::Reverse;
use core::mem;

use crate::state::loader::{Loader, Tables};
use crate::state::object::{Links, Object, Stage};
use crate::support::fallible::{OutOfMemory, TryVec};
use crate::support::shared::Shared;
use crate::support::sort;

pub(crate) struct Collector {
    doubted: RefCell<Vec<Shared<Object>>>,
    /// Working space. Like `doubted`, it has room for every object.
    spare: RefCell<Vec<Shared<Object>>>,
    /// Whether `doubted` holds only what has been found unused, latest initialised first.
    verdict_stands: Cell<bool>,
    /// Loads and collections in progress, which the holder of the operation lock has begun.
    postponements: Cell<usize>,
    /// Walks of the link map in progress, which the holder of the tables lock has begun.
    walks: Cell<usize>,
    exiting: Cell<bool>,
}

impl Collector {
    pub const fn new() -> Self {
        Self {
            doubted: RefCell::new(Vec::new()),
            spare: RefCell::new(Vec::new()),
            verdict_stands: Cell::new(false),
            postponements: Cell::new(0),
            walks: Cell::new(0),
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
        let is_free = self.postponements.get() == 0 && self.walks.get() == 0 && !self.exiting.get();
        is_free && self.doubted.try_borrow().is_ok_and(|doubted| !doubted.is_empty())
    }

    /// For the child of a `fork`, in which the thread that held the operation lock is gone.
    pub fn forget_operation(&self) {
        self.postponements.set(0);
        self.verdict_stands.set(false);
        self.spare.borrow_mut().drain(..).for_each(mem::forget);
    }

    /// Narrows `doubted` to the objects that nothing in use holds.
    fn judge(&self, tables: &Tables) {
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

    fn doubted_at(&self, position: usize) -> Option<Shared<Object>> {
        self.doubted.borrow().get(position).cloned()
    }
}

/// Latest initialised first, and `at_exit` only among objects of one rank.
fn sort_for_finalising(objects: &mut [Shared<Object>], tables: &Tables, at_exit: bool) {
    sort::by_key(objects, |object| {
        let links = object.links(tables);
        (if at_exit { links.exit_rank.get() } else { (0, 0) }, Reverse(links.order.get()))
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

impl Loader {
    /// Unloads what can go. The caller holds the operation lock.
    #[inline(never)]
    pub(crate) fn collect(&'static self) {
        let tables = self.tables();
        if !tables.collector.has_work() {
            return;
        }
        let _not_again_meanwhile = tables.postpone_unloading();
        tables.collector.verdict_stands.set(false);
        drop(tables);
        let mut position = 0;
        loop {
            let Some(object) = self.tables().finalise_next_or_detach(&mut position) else { break };
            // SAFETY: it has just been moved to that stage.
            unsafe { object.finalise() };
        }
        // The embedder hears of them all first, while each still has its dependencies.
        for position in 0.. {
            let Some(object) = self.tables().collector.spare.borrow().get(position).cloned() else {
                break;
            };
            if object.links(&self.tables()).announced.take() {
                self.embedder.unloading(&object);
            }
        }
        loop {
            let Some(object) = self.tables().collector.spare.borrow_mut().pop() else { break };
            drop(object);
        }
    }

    /// Runs the finalisers of everything that is loaded, in glibc's order, as the process
    /// exits. Nothing is unmapped from then on, because other threads may still be running.
    ///
    /// # Safety
    ///
    /// The process is exiting.
    pub unsafe fn finalise_all(&'static self) {
        // The lock is not kept: a finaliser may well wait for a thread that closes a library.
        let operation = self.operation();
        self.tables().collector.exiting.set(true);
        drop(operation);
        loop {
            let Some(object) = self.tables().finalise_next_at_exit() else { break };
            // SAFETY: it has just been moved to that stage.
            unsafe { object.finalise() };
        }
    }

    /// Keeps the library that holds `address` loaded, without waiting for any open or close.
    /// `None` if the address is in none of this loader's objects.
    pub fn pin(&'static self, address: usize) -> Option<Pin> {
        let tables = self.tables();
        let object = tables.object_at(address)?;
        tables.collector.count_up(&object.links(&tables).pins);
        Some(Pin(object))
    }
}

impl Tables {
    /// Picks the next unused object whose finalisers must run. When there is none, it takes them all
    /// out of the tables and leaves them in `spare`.
    ///
    /// A finaliser may open a library or make a `thread_local`, and so rescue an object. That is why
    /// they are picked one at a time.
    fn finalise_next_or_detach(&self, position: &mut usize) -> Option<Shared<Object>> {
        let collector = &self.collector;
        // A load that went ahead of the lock is under way. Nothing holds its objects yet, so no
        // verdict can be trusted; that load collects when it ends.
        if collector.postponements.get() > 1 {
            return None;
        }
        if !collector.verdict_stands.get() {
            collector.judge(self);
            *position = 0;
        }
        while let Some(object) = collector.doubted_at(*position) {
            *position += 1;
            if object.needs_finalising() {
                object.withdraw(self);
                object.advance(Stage::Finalised);
                return Some(object);
            }
        }
        if !collector.exiting.get() {
            collector.doubted.swap(&collector.spare);
            self.detach(&collector.spare.borrow());
        }
        None
    }

    fn detach(&self, objects: &[Shared<Object>]) {
        self.unlist(objects);
        for object in objects {
            let links = object.links(self);
            object.withdraw(self);
            self.dissolve_group(object);
            links.for_each_held(|held| held.links(self).holders.update(|count| count - 1));
            for list in [&links.needed, &links.bound, &links.leaders] {
                list.take();
            }
            self.forget(object);
        }
    }

    fn finalise_next_at_exit(&self) -> Option<Shared<Object>> {
        let mut queue = self.collector.spare.borrow_mut();
        loop {
            if queue.is_empty() {
                queue.extend(
                    self.objects
                        .borrow()
                        .iter()
                        .filter(|object| object.needs_finalising())
                        .cloned(),
                );
                self.order_for_exit(&mut queue);
            }
            let object = queue.pop()?;
            if object.needs_finalising() {
                object.advance(Stage::Finalised);
                return Some(object);
            }
        }
    }

    /// Puts the object to finalise first at the end. What was loaded earlier goes earlier, because its
    /// finalisers may use a library that it opened; but nothing goes before what holds it.
    fn order_for_exit(&self, objects: &mut [Shared<Object>]) {
        for links in objects.iter().map(|object| object.links(self)) {
            links.exit_rank.set((links.load.get(), 0));
        }
        let (mut is_settled, mut passes) = (false, 0);
        while !mem::replace(&mut is_settled, true) {
            passes += 1;
            for holder in objects.iter().map(|object| object.links(self)) {
                holder.for_each_held(|held| {
                    let (links, (load, step)) = (held.links(self), holder.exit_rank.get());
                    // At an equal rank, what a later load initialised would go before its holder.
                    // Only a cycle lasts for more passes than there are objects.
                    let is_later = links.load.get() > holder.load.get() && passes <= objects.len();
                    let least = (load, step + u32::from(is_later));
                    if !held.is_program && links.exit_rank.get() < least {
                        links.exit_rank.set(least);
                        is_settled = false;
                    }
                });
            }
        }
        sort_for_finalising(objects, self, true);
        objects.reverse();
    }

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

/// The tables lock, held while foreign code that may close a library is called.
pub(crate) struct Walk {
    tables: Option<Tables>,
    had_work: bool,
}

impl Walk {
    pub fn begin(loader: &'static Loader) -> Self {
        let tables = loader.tables();
        let had_work = tables.collector.has_work();
        tables.collector.walks.update(|count| count + 1);
        Self { tables: Some(tables), had_work }
    }

    pub fn tables(&self) -> &Tables {
        self.tables.as_ref().unwrap_or_else(|| unreachable!())
    }
}

impl Drop for Walk {
    fn drop(&mut self) {
        let Some(tables) = self.tables.take() else { return };
        tables.collector.walks.update(|count| count - 1);
        // Only work that the walk itself made: it may be running in a signal handler.
        let (loader, made_work) = (tables.loader, !self.had_work && tables.collector.has_work());
        drop(tables);
        if made_work {
            loader.collect_without_waiting();
        }
    }
}

/// Keeps a library loaded, as a pending `thread_local` destructor must.
///
/// A closed library goes at the next open or close after its last pin does. Its finalisers must not
/// run on an exiting thread, which they may want to join.
#[derive(Debug)]
pub struct Pin(Shared<Object>);

impl Drop for Pin {
    fn drop(&mut self) {
        let tables = self.0.loader.tables();
        tables.collector.count_down(&self.0.links(&tables).pins, &self.0, &tables);
    }
}
