//! Heapsort. The standard library's sorts are several kilobytes of code for each type sorted, and
//! the loader's lists are short.

pub(crate) fn by_key<T, K: Ord>(items: &mut [T], key: impl Fn(&T) -> K) {
    let sift_down = |heap: &mut [T], mut parent: usize| {
        while let Some(child) =
            (2 * parent + 1..heap.len().min(2 * parent + 3)).max_by_key(|&child| key(&heap[child]))
            && key(&heap[parent]) < key(&heap[child])
        {
            heap.swap(parent, child);
            parent = child;
        }
    };
    (0..items.len() / 2).rev().for_each(|parent| sift_down(items, parent));
    for end in (1..items.len()).rev() {
        items.swap(0, end);
        sift_down(&mut items[..end], 0);
    }
}

#[cfg(test)]
proptest::proptest! {
    #[test]
    fn agrees_with_the_standard_sort(mut items: std::vec::Vec<u8>) {
        let mut expected = items.clone();
        expected.sort();
        by_key(&mut items, |&item| item);
        assert_eq!(items, expected);
    }
}
