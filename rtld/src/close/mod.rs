//! Closing: finalises the objects that nothing holds any more, and unmaps them. It allocates nothing,
//! so it is also how a failed load is rolled back.

pub(crate) mod reasons;

use core::ops::ControlFlow;
use core::sync::atomic::Ordering::Relaxed;

use crate::state::{Loader, Object, Stage, Tables, sort_for_finalising};
use crate::support::{LongLock, Shared};

/// An object whose finalisers are running. If one throws, the exception may be of a type that the
/// object defines, so the object must stay for good.
struct Finalising(Option<Shared<Object>>);

impl Drop for Finalising {
    fn drop(&mut self) {
        if let Some(object) = &self.0 {
            object.links(&object.loader.tables()).permanent.set(true);
        }
    }
}

impl Loader {
    /// Runs an open or a close under the load lock, then unloads whatever has no reason to stay.
    pub(crate) fn operate<T>(&'static self, operation: impl FnOnce() -> T) -> T {
        /// It also undoes a load whose resolver has thrown.
        struct ThenCollect(&'static Loader);
        impl Drop for ThenCollect {
            fn drop(&mut self) {
                self.0.collect();
                #[cfg(feature = "hosted")]
                crate::support::free_what_waited();
            }
        }
        self.holding(LongLock::Load, || self.owning(ThenCollect(self), |_| operation()))
    }

    #[inline(never)]
    fn collect(&'static self) {
        let tables = self.tables();
        if !tables.collector.has_work() {
            return;
        }
        // This is a callback of a walk, which is standing on one of the objects.
        if self.holds(LongLock::List) {
            return self.list.collect_after_walk.store(true, Relaxed);
        }
        let not_again_meanwhile = tables.postpone_unloading();
        tables.collector.verdict_stands.set(false);
        drop(tables);
        self.owning((Finalising(None), not_again_meanwhile), |(finalising, _)| {
            let mut position = 0;
            loop {
                let next = self.tables().finalise_next_or_detach(&mut position);
                finalising.0 = next;
                let Some(object) = &finalising.0 else { break };
                // SAFETY: it has just been moved to that stage.
                unsafe { object.finalise() };
            }
            self.unload_detached();
        });
    }

    /// Unmaps the objects that the collector has set aside.
    fn unload_detached(&'static self) {
        let unused =
            |position: usize| self.tables().collector.spare.borrow().get(position).cloned();
        self.unlist(&mut (0..).map_while(unused));
        // The embedder hears of them all first, while each still has its dependencies.
        for object in (0..).map_while(unused) {
            if object.links(&self.tables()).announced.take() {
                self.embedder.unloading(&object);
            }
        }
        loop {
            let Some(object) = self.tables().collector.spare.borrow_mut().pop() else { break };
            drop(object);
        }
    }

    /// Runs `walk` under the list lock, then unloads what its callbacks have closed.
    pub(crate) fn walking<T>(&'static self, walk: impl FnOnce() -> T) -> T {
        let (result, must_collect) = self.holding(LongLock::List, || {
            (walk(), self.list.collect_after_walk.swap(false, Relaxed))
        });
        if must_collect {
            self.operate(|| ());
        }
        result
    }

    /// Visits this loader's objects, in every namespace, in the order in which they were loaded.
    /// Other threads cannot load or unload meanwhile.
    pub fn for_each_object<T>(
        &'static self,
        visit: impl FnMut(&Object) -> ControlFlow<T>,
    ) -> Option<T> {
        // SAFETY: this holds the list lock, and `collect` unlists nothing on a thread that does.
        self.walking(|| unsafe { self.listed() }.try_for_each(visit).break_value())
    }

    /// Runs the finalisers of everything that is loaded, in glibc's order, as the process
    /// exits. Nothing is unmapped from then on, because other threads may still be running.
    ///
    /// # Safety
    ///
    /// The process is exiting.
    pub unsafe fn finalise_all(&'static self) {
        // The lock is not kept: a finaliser may well wait for a thread that closes a library.
        self.holding(LongLock::Load, || self.tables().collector.exiting.set(true));
        loop {
            let Some(object) = self.tables().finalise_next_at_exit() else { break };
            // SAFETY: it has just been moved to that stage.
            unsafe { object.finalise() };
        }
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
        for object in objects {
            let links = object.links(self);
            self.remove_addresses(object);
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
                sort_for_finalising(&mut queue, self, true);
                queue.reverse();
            }
            let object = queue.pop()?;
            if object.needs_finalising() {
                object.advance(Stage::Finalised);
                return Some(object);
            }
        }
    }
}
