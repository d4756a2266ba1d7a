//! An ordered list with logarithmic search, which readers may search while one writer changes it.
//!
//! Each change is a series of single stores, and the list is whole after every one of them. So a
//! reader never waits, even in a signal handler that interrupted the writer.

use core::iter;
use core::ptr::{self, NonNull};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

/// Each level skips about eight nodes of the one below, so these suit two million nodes.
const LEVELS: usize = 7;

type Links<V> = [AtomicPtr<Node<V>>; LEVELS];
type MaybeNode<V> = Option<NonNull<Node<V>>>;

pub(super) struct SkipList<V> {
    first: Links<V>,
}

pub(super) struct Node<V> {
    key: AtomicUsize,
    /// Puts equal keys in order of age.
    serial: u64,
    next: Links<V>,
    pub(super) value: V,
}

impl<V> Node<V> {
    pub(super) fn new(key: usize, serial: u64, value: V) -> Self {
        let next = [const { AtomicPtr::new(ptr::null_mut()) }; _];
        Self { key: AtomicUsize::new(key), serial, next, value }
    }

    pub(super) fn key(&self) -> usize {
        self.key.load(Relaxed)
    }

    /// For a node that has been removed, and will be inserted again. A search that was on it at
    /// the time may miss what it is looking for.
    pub(super) fn set_key(&self, key: usize) {
        self.key.store(key, Relaxed);
    }

    pub(super) fn serial(&self) -> u64 {
        self.serial
    }

    fn order(&self) -> (usize, u64) {
        (self.key(), self.serial)
    }

    /// On how many levels the node is linked: as good as random, whatever the order of the keys.
    fn height(&self) -> usize {
        let scramble = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (1 + scramble(scramble(self.serial)).leading_zeros() as usize / 3).min(LEVELS)
    }
}

impl<V> SkipList<V> {
    pub(super) const fn new() -> Self {
        Self { first: [const { AtomicPtr::new(ptr::null_mut()) }; _] }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.first[0].load(Relaxed).is_null()
    }

    /// The last node that comes before `order`, and on each level the link that leads past it.
    ///
    /// # Safety
    ///
    /// No node that is in the list during the call is freed while the results are used.
    unsafe fn search(&self, order: (usize, u64)) -> (MaybeNode<V>, [&AtomicPtr<Node<V>>; LEVELS]) {
        let (mut last, mut links, mut path) = (None, &self.first, self.first.each_ref());
        for level in (0..LEVELS).rev() {
            while let Some(pointer) = NonNull::new(links[level].load(Acquire))
                // SAFETY: the node was in the list, so the caller keeps it.
                && let node = unsafe { pointer.as_ref() }
                && node.order() < order
            {
                (last, links) = (Some(pointer), &node.next);
            }
            path[level] = &links[level];
        }
        (last, path)
    }

    /// The newest of the nodes with the greatest key that is at most `key`.
    ///
    /// # Safety
    ///
    /// No node that is in the list during the call is freed while the result is used.
    pub(super) unsafe fn at_or_before(&self, key: usize) -> MaybeNode<V> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.search((key, u64::MAX)).0 }
    }

    /// The newest of the nodes with this key.
    ///
    /// # Safety
    ///
    /// As for [`Self::at_or_before`].
    pub(super) unsafe fn get(&self, key: usize) -> MaybeNode<V> {
        // SAFETY: the caller's promise is the same.
        unsafe { self.at_or_before(key).filter(|node| node.as_ref().key() == key) }
    }

    /// Every node, in order.
    ///
    /// # Safety
    ///
    /// No node that is in the list during the iteration is freed while the results are used.
    pub(super) unsafe fn iter(&self) -> impl Iterator<Item = NonNull<Node<V>>> {
        let follow = |links: &Links<V>| NonNull::new(links[0].load(Acquire));
        // SAFETY: the node was in the list, so the caller keeps it.
        iter::successors(follow(&self.first), move |node| follow(unsafe { &node.as_ref().next }))
    }

    /// Links a node, and gives those on either side of it.
    ///
    /// # Safety
    ///
    /// The caller is the only writer. The node is in no list, its serial number is unique, and it
    /// stays valid until it has been removed and no reader can still see it.
    pub(super) unsafe fn insert(&self, pointer: NonNull<Node<V>>) -> [MaybeNode<V>; 2] {
        // SAFETY: the node is valid, and nothing else is freed while the caller is the writer.
        let (node, (before, path)) =
            unsafe { (pointer.as_ref(), self.search(pointer.as_ref().order())) };
        for (link, next) in path.iter().zip(&node.next).take(node.height()) {
            next.store(link.load(Relaxed), Relaxed);
            link.store(pointer.as_ptr(), Release);
        }
        [before, NonNull::new(node.next[0].load(Relaxed))]
    }

    /// Unlinks a node, if it is linked. Its own links are left, so that a reader who is on it can go on.
    ///
    /// # Safety
    ///
    /// The caller is the only writer, and the node is in no other list.
    pub(super) unsafe fn remove(&self, node: &Node<V>) {
        // SAFETY: nothing is freed while the caller is the writer.
        let (_, path) = unsafe { self.search(node.order()) };
        for (link, next) in path.iter().zip(&node.next).take(node.height()).rev() {
            if ptr::eq(link.load(Relaxed), node) {
                link.store(next.load(Relaxed), Release);
            }
        }
    }
}
