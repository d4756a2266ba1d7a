//! Packages the Underpin loader as libunderpin.so.

#![no_std]
