//! A search tree of disjoint address ranges that is harmless to read while it is being edited.
//!
//! It is a treap: ordered by address, and a heap by a hash of the address, which keeps it shallow.
//! Every field is atomic and every link is a checked index, so a reader that races with the writer
//! gets a wrong answer at worst.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::Relaxed;

use super::Location;
use crate::state::spread;
use crate::support::{List, OutOfMemory};

/// The index of a node, or of none if it is out of range.
type Link = AtomicUsize;
const NONE: usize = usize::MAX;

#[derive(Default)]
struct Node {
    location: [AtomicUsize; 5],
    /// To lower addresses, and to higher ones. The first also chains the free nodes.
    children: [Link; 2],
}

impl Node {
    fn start(&self) -> usize {
        self.location[0].load(Relaxed)
    }

    fn get(&self) -> Location {
        let [start, end, eh_frame_hdr, link_map, serial] =
            self.location.each_ref().map(|word| word.load(Relaxed));
        Location { start, end, eh_frame_hdr, link_map, serial }
    }

    fn set(&self, Location { start, end, eh_frame_hdr, link_map, serial }: Location) {
        for (word, value) in self.location.iter().zip([start, end, eh_frame_hdr, link_map, serial])
        {
            word.store(value, Relaxed);
        }
    }

    fn towards(&self, address: usize) -> &Link {
        &self.children[usize::from(address >= self.start())]
    }

    /// Mixed twice, because libraries of one size lie at regular intervals.
    fn priority(&self) -> u64 {
        spread(spread(self.start()) as usize)
    }
}

pub(super) struct Tree {
    nodes: List<Node>,
    root: Link,
    free: Link,
}

impl Tree {
    /// A larger copy of a tree that is full, or else an empty one.
    pub fn grown(full: Option<&Self>) -> Result<Self, OutOfMemory> {
        let old = full.map_or(&[][..], |full| &full.nodes);
        let capacity = (2 * old.len()).max(2);
        let mut nodes: List<Node> = List::with_room(capacity)?;
        for index in 0..capacity {
            let mut node = Node::default();
            node.children = match old.get(index) {
                Some(old) => {
                    node.set(old.get());
                    old.children.each_ref().map(|link| link.load(Relaxed))
                }
                None => [if index + 1 < capacity { index + 1 } else { NONE }, NONE],
            }
            .map(Link::new);
            nodes.push(node);
        }
        let root = Link::new(full.map_or(NONE, |full| full.root.load(Relaxed)));
        Ok(Self { nodes, root, free: Link::new(old.len()) })
    }

    fn follow(&self, link: &Link) -> Option<&Node> {
        self.nodes.get(link.load(Relaxed))
    }

    pub fn is_full(&self) -> bool {
        self.follow(&self.free).is_none()
    }

    pub fn find(&self, address: usize) -> Option<Location> {
        let mut node = self.follow(&self.root)?;
        // Bounded, because links that are read in the middle of an edit can form a cycle.
        for _ in 0..self.nodes.len() {
            if (node.start()..node.location[1].load(Relaxed)).contains(&address) {
                return Some(node.get());
            }
            node = self.follow(node.towards(address))?;
        }
        None
    }

    /// Does nothing if the tree is full.
    pub fn insert(&self, location: Location) {
        let index = self.free.load(Relaxed);
        let Some(new) = self.nodes.get(index) else { return };
        self.free.store(new.children[0].load(Relaxed), Relaxed);
        new.set(location);
        let mut link = &self.root;
        while let Some(above) = self.follow(link).filter(|node| node.priority() > new.priority()) {
            link = above.towards(location.start);
        }
        // What hung here is split into the new node's two subtrees.
        let (mut rest, mut ends) = (link.load(Relaxed), new.children.each_ref());
        link.store(index, Relaxed);
        while let Some(node) = self.nodes.get(rest) {
            let end = &mut ends[usize::from(node.start() > location.start)];
            end.store(rest, Relaxed);
            *end = node.towards(location.start);
            rest = end.load(Relaxed);
        }
        ends.iter().for_each(|end| end.store(NONE, Relaxed));
    }

    pub fn remove(&self, start: usize) {
        let mut link = &self.root;
        while let Some(above) = self.follow(link).filter(|node| node.start() != start) {
            link = above.towards(start);
        }
        let index = link.load(Relaxed);
        let Some(old) = self.nodes.get(index) else { return };
        // Its two subtrees are merged in its place.
        let mut halves = old.children.each_ref().map(|child| child.load(Relaxed));
        while let [Some(lower), Some(higher)] = halves.map(|half| self.nodes.get(half)) {
            let side = usize::from(higher.priority() > lower.priority());
            link.store(halves[side], Relaxed);
            link = [lower, higher][side].towards(start);
            halves[side] = link.load(Relaxed);
        }
        link.store(halves[0].min(halves[1]), Relaxed);
        old.children[0].store(self.free.load(Relaxed), Relaxed);
        self.free.store(index, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn depth(tree: &Tree, link: &Link) -> usize {
        let below = |node: &Node| node.children.iter().map(|child| depth(tree, child)).max();
        tree.follow(link).and_then(below).map_or(0, |depth| depth + 1)
    }

    #[test]
    fn libraries_at_regular_intervals_make_a_shallow_tree() {
        for pages in 1..100 {
            let mut tree = Tree::grown(None).unwrap();
            for start in (0..2000).map(|number| 0x7f00_0000 - number * pages * 0x1000) {
                if tree.is_full() {
                    tree = Tree::grown(Some(&tree)).unwrap();
                }
                let end = start + 1;
                tree.insert(Location { start, end, eh_frame_hdr: 0, link_map: 0, serial: 0 });
                assert!(tree.find(start).is_some());
            }
            assert!(depth(&tree, &tree.root) < 44, "{pages} pages apart");
        }
    }
}
