//! Tables of functions through which a plugin calls the host.
#![allow(unsafe_code)]

use std::ffi::c_void;
use std::marker::PhantomData;

use abi_stable::StableAbi;

/// The object behind a table of callbacks, borrowed for `'a`.
#[repr(transparent)]
#[derive(StableAbi)]
pub(crate) struct State<'a> {
    pub(crate) pointer: *mut c_void,
    borrow: PhantomData<&'a mut ()>,
}

impl<'a> State<'a> {
    pub(crate) fn new<T>(target: &'a mut T) -> Self {
        Self { pointer: std::ptr::from_mut(target).cast(), borrow: PhantomData }
    }
}

/// Gives a table of callbacks a trait for the host to implement and safe methods for the plugin.
macro_rules! callbacks {
    ($table:ident<$a:lifetime>: $target:ident {
        $($(#[$doc:meta])* fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*
    }) => {
        #[doc = concat!("The host's side of [`", stringify!($table), "`].")]
        pub trait $target<$a> {
            $($(#[$doc])* fn $name(&mut self, $($argument: $type),*) $(-> $result)?;)*
        }

        #[allow(unsafe_code)]
        impl<$a> $table<$a> {
            /// A table that forwards each call to `target`.
            pub fn new<T: $target<$a>>(target: &$a mut T) -> Self {
                $(
                    #[allow(clippy::extra_unused_lifetimes)]
                    unsafe extern "C" fn $name<$a, T: $target<$a>>(
                        state: *mut std::ffi::c_void,
                        $($argument: $type),*
                    ) $(-> $result)? {
                        // SAFETY: `state` is the `&mut T` that the table borrows.
                        let target = unsafe { &mut *state.cast::<T>() };
                        $crate::host_panic::hold(|| target.$name($($argument),*))
                    }
                )*
                Self { state: $crate::callbacks::State::new(target), $($name: $name::<T>),* }
            }

            $(
                $(#[$doc])*
                #[inline]
                pub fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
                    // SAFETY: `new` paired this function with this state.
                    unsafe { (self.$name)(self.state.pointer, $($argument),*) }
                }
            )*
        }
    };
}
