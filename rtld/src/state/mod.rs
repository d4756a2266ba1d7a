//! What the loader knows: its objects and namespaces, the locks around them, and the traits
//! through which it asks the program around it.

pub(crate) mod address_map;
pub(crate) mod c_types;
pub(crate) mod collector;
pub(crate) mod embedder;
pub(crate) mod host;
pub(crate) mod link_map;
pub(crate) mod loader;
pub(crate) mod namespace;
pub(crate) mod object;
pub(crate) mod object_set;
pub(crate) mod scope;
pub(crate) mod startup_filter;
pub(crate) mod thread;
