//! A list of objects without repeats, and the two orders in which dependencies are walked.

use core::ops::Deref;

use crate::state::{Object, Tables, spread};
use crate::support::{HashTable, List, OutOfMemory, Shared};

/// Up to this many objects, scanning beats hashing.
const FEW: usize = 16;

#[derive(Default)]
pub(crate) struct ObjectSet {
    list: List<Shared<Object>>,
    /// Indices into `list`, past the first [`FEW`].
    positions: HashTable<usize>,
}

impl Deref for ObjectSet {
    type Target = [Shared<Object>];

    fn deref(&self) -> &Self::Target {
        &self.list
    }
}

impl ObjectSet {
    pub fn position(&self, object: &Object) -> Option<usize> {
        let is_it = |&position: &usize| self.list[position].address() == object.address();
        (0..self.list.len().min(FEW))
            .find(is_it)
            .or_else(|| self.positions.find(spread(object.address()), is_it).copied())
    }

    /// Appends `object`, unless it is already there.
    pub fn add(&mut self, object: &Shared<Object>) -> Result<(), OutOfMemory> {
        if self.position(object).is_some() {
            return Ok(());
        }
        self.list.make_room(1)?;
        if self.list.len() >= FEW {
            let hash = |&position: &usize| spread(self.list[position].address());
            self.positions.try_reserve(1, hash).map_err(|_| OutOfMemory)?;
            self.positions.insert_unique(spread(object.address()), self.list.len(), hash);
        }
        self.list.push(object.clone());
        Ok(())
    }

    /// Appends the direct dependencies of the object at `position`. Doing so for each position in
    /// turn gives the breadth-first order in which symbols are searched.
    pub fn add_needed(&mut self, position: usize, tables: &Tables) -> Result<(), OutOfMemory> {
        let object = self.list[position].clone();
        object.links(tables).needed.borrow().iter().try_for_each(|needed| self.add(needed))
    }

    /// The objects of a group with dependencies before their dependents, and the leader last.
    ///
    /// Where that leaves a choice, or a cycle forces one, it is glibc's: walk depth first from each
    /// object, starting with the last, and never through the leader.
    pub fn dependencies_first(&self, tables: &Tables) -> Result<List<Shared<Object>>, OutOfMemory> {
        let mut order = List::with_room(self.len())?;
        let mut visited = List::with_room(self.len())?;
        visited.extend(self.iter().map(|_| false));
        // Each entry is a position, and how many of that object's dependencies have been seen.
        let mut path: List<(usize, usize)> = List::with_room(self.len())?;
        for start in (1..self.len()).rev() {
            if !core::mem::replace(&mut visited[start], true) {
                path.push((start, 0));
            }
            while let Some((position, seen)) = path.pop() {
                let needed = self[position].links(tables).needed.borrow();
                let Some(dependency) = needed.get(seen) else {
                    order.push(self[position].clone());
                    continue;
                };
                path.push((position, seen + 1));
                if let Some(next) = self
                    .position(dependency)
                    .filter(|&next| next != 0 && !visited[next] && !dependency.is_program)
                {
                    visited[next] = true;
                    path.push((next, 0));
                }
            }
        }
        order.extend(self.first().cloned());
        Ok(order)
    }
}
