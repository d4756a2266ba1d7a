//! Scopes: the objects that are searched for a symbol, and their order.
//!
//! A library that is opened leads a *group*: itself and its dependencies, breadth first. An object's
//! scope is the global one, then each group that it is in. `RTLD_DEEPBIND` puts its first group in
//! front. An isolated namespace puts its own objects in front, but not those that it borrows: the C
//! library must stay behind the program, which may interpose on `malloc` or hold a copy of `stdout`.

use core::ops::ControlFlow;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::{ptr, slice};

use crate::state::{Object, ObjectSet, Space, Tables};
use crate::support::{List, OutOfMemory, Shared};

/// A scope, described. It is walked under the tables lock.
#[derive(Clone, Copy)]
pub(crate) struct Scope<'a> {
    pub space: &'a Shared<Space>,
    /// The leaders of its groups.
    pub leaders: &'a [Shared<Object>],
    pub deep_bind: bool,
    /// What the host has added to its global scope since start-up.
    pub later_globals: &'a [Shared<Object>],
}

impl<'a> Scope<'a> {
    pub fn global(space: &'a Shared<Space>) -> Self {
        Self { space, leaders: &[], deep_bind: false, later_globals: &[] }
    }

    /// Visits its objects in order, some perhaps twice.
    pub fn walk<T>(
        &self,
        tables: &Tables,
        visit: &mut dyn FnMut(&Shared<Object>) -> ControlFlow<T>,
    ) -> ControlFlow<T> {
        self.walk_lists(tables, &mut |objects, members| {
            objects.iter().filter(|object| members.include(object)).try_for_each(&mut *visit)
        })
    }

    /// Visits the lists that it is made of, in order, each with which of its objects count.
    #[inline]
    pub fn walk_lists<T>(&self, tables: &Tables, visit: &mut ListVisitor<'_, T>) -> ControlFlow<T> {
        let group = |leader: &'a Shared<Object>| leader.links(tables).group.borrow();
        if let Some(first) = self.leaders.first().filter(|_| self.deep_bind) {
            visit(&group(first), Members::All)?;
        }
        if self.space.is_isolated() {
            visit(&self.space.globals(tables), Members::All)?;
            self.leaders
                .iter()
                .try_for_each(|leader| visit(&group(leader), Members::Of(self.space)))?;
        }
        visit(tables.loader.startup(), Members::All)?;
        if !self.space.is_isolated() {
            visit(&self.space.globals(tables), Members::All)?;
        }
        visit(self.later_globals, Members::All)?;
        self.leaders.iter().try_for_each(|leader| visit(&group(leader), Members::NotStartup))
    }
}

type ListVisitor<'a, T> = dyn FnMut(&[Shared<Object>], Members<'_>) -> ControlFlow<T> + 'a;

/// Which objects of a list are in a scope at that point.
#[derive(Clone, Copy)]
pub(crate) enum Members<'a> {
    All,
    Of(&'a Shared<Space>),
    NotStartup,
}

impl Members<'_> {
    pub fn include(self, object: &Object) -> bool {
        match self {
            Self::All => true,
            Self::Of(space) => object.space == *space,
            Self::NotStartup => !object.is_startup(),
        }
    }
}

impl Object {
    /// The group that it leads, without the lock.
    ///
    /// # Safety
    ///
    /// A handle for the object stays open while the result is used.
    #[inline]
    pub(crate) unsafe fn group_while_open(&self) -> &[Shared<Self>] {
        let start = self.group.0.load(Acquire);
        if start.is_null() {
            return &[];
        }
        // SAFETY: a group never changes, and is dissolved only when its leader is unloaded.
        unsafe { slice::from_raw_parts(start, self.group.1.load(Relaxed)) }
    }
}

impl Tables {
    /// A breadth-first `group` in the order in which it is searched: each filtee before its filter.
    pub fn search_order(
        &self,
        group: &[Shared<Object>],
    ) -> Result<List<Shared<Object>>, OutOfMemory> {
        let mut order = List::copy_of(group)?;
        for filter in group.iter().filter(|object| !object.is_program) {
            let (links, needed) = (filter.links(self), filter.links(self).needed.borrow());
            for filtee in needed.iter().skip(needed.len().saturating_sub(links.filtees.get())) {
                let position = |object| order.iter().position(|other| other == object).unwrap_or(0);
                let to = position(filter);
                (to..position(filtee)).rev().for_each(|at| order.swap(at, at + 1));
            }
        }
        Ok(order)
    }

    /// Makes the first object of `group` its leader, unless it already is.
    pub fn form_group(&self, group: &[Shared<Object>]) -> Result<(), OutOfMemory> {
        let Some(leader) =
            group.first().filter(|leader| leader.links(self).group.borrow().is_empty())
        else {
            return Ok(());
        };
        // Only our own opened libraries search the groups that they are in. A start-up object or a
        // host library never does, so it is not told its leaders.
        let followers = group.iter().filter(|object| !object.is_hosts() && !object.is_startup());
        let followers = followers.filter(|object| object.space == leader.space);
        let mut members = self.search_order(group)?;
        followers
            .clone()
            .try_for_each(|object| object.links(self).leaders.borrow_mut().make_room(1))?;
        followers.for_each(|object| object.links(self).leaders.borrow_mut().push(leader.clone()));
        leader.group.1.store(members.len(), Relaxed);
        leader.group.0.store(members.as_mut_ptr(), Release);
        leader.links(self).group.replace(members);
        Ok(())
    }

    pub fn dissolve_group(&self, leader: &Shared<Object>) {
        leader.group.0.store(ptr::null_mut(), Release);
        for member in leader.links(self).group.take().iter() {
            let mut leaders = member.links(self).leaders.borrow_mut();
            if let Some(position) = leaders.iter().rposition(|known| known == leader) {
                leaders.remove(position);
                member.links(self).is_orphan.update(|was| was || position == 0);
            }
        }
    }

    /// Gives a group of its own to an object that has outlived the one that it was loaded in.
    pub fn ensure_group(&self, object: &Shared<Object>) -> Result<(), OutOfMemory> {
        let links = object.links(self);
        if !links.is_orphan.get() || !links.group.borrow().is_empty() {
            return Ok(());
        }
        let (mut group, mut position) = (ObjectSet::default(), 0);
        group.add(object)?;
        while position < group.len() {
            group.add_needed(position, self)?;
            position += 1;
        }
        self.form_group(&group)
    }

    /// The object at `address`, if it is one of ours or a start-up object.
    pub fn known_object_at(&self, address: usize) -> Option<Shared<Object>> {
        let in_startup = || {
            self.loader.startup().iter().find(|object| object.range().contains(&address)).cloned()
        };
        self.object_at(address).or_else(in_startup)
    }
}
