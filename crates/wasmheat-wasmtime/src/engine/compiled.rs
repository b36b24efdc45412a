//! A compiled module or component.
#![allow(unsafe_code)]

use std::ops::Range;

#[cfg(feature = "component-model")]
use wasmtime::component::Component;
use wasmtime::{Engine, Module, ModuleFunction};

/// Holding it keeps the machine code mapped, so no other code can take its addresses.
#[derive(Clone)]
pub enum Compiled {
    Module(Module),
    #[cfg(feature = "component-model")]
    Component(Component),
}

/// Wasmtime's two types have the same methods, and no trait for them.
macro_rules! either {
    ($compiled:expr, $it:ident => $body:expr) => {
        match $compiled {
            Compiled::Module($it) => $body,
            #[cfg(feature = "component-model")]
            Compiled::Component($it) => $body,
        }
    };
}

impl Compiled {
    pub fn engine(&self) -> &Engine {
        either!(self, it => it.engine())
    }

    pub fn text(&self) -> &[u8] {
        either!(self, it => it.text())
    }

    /// Where the text lies. Without code it is an empty range in the image, which no other has.
    pub fn addresses(&self) -> Range<usize> {
        let text = match self.text() {
            [] => self.image()[..0].as_ptr_range(),
            text => text.as_ptr_range(),
        };
        text.start.addr()..text.end.addr()
    }

    /// The whole ELF object, which holds the text.
    pub fn image(&self) -> &[u8] {
        let image = either!(self, it => it.image_range());
        // SAFETY: The range is the compiled object, which stays mapped, readable and unchanged for
        // as long as `self` holds it.
        unsafe { std::slice::from_raw_parts(image.start, image.end.addr() - image.start.addr()) }
    }

    pub fn functions(&self) -> Box<dyn Iterator<Item = ModuleFunction> + '_> {
        either!(self, it => Box::new(it.functions()))
    }

    pub fn module(self) -> Option<Module> {
        match self {
            Self::Module(module) => Some(module),
            _ => None,
        }
    }
}

#[cfg(feature = "cranelift")]
impl Compiled {
    /// `wasm` is in binary form.
    pub fn new(engine: &Engine, wasm: &[u8]) -> wasmtime::Result<Self> {
        #[cfg(feature = "component-model")]
        if wasmtime_environ::wasmparser::Parser::is_component(wasm) {
            return Component::from_binary(engine, wasm).map(Self::Component);
        }
        Module::from_binary(engine, wasm).map(Self::Module)
    }

    /// Compiles one of our own small modules.
    pub fn from_text(engine: &Engine, text: &str) -> wasmtime::Result<Self> {
        Self::new(engine, &wat::parse_str(text)?)
    }

    pub fn serialize(&self) -> wasmtime::Result<Vec<u8>> {
        either!(self, it => it.serialize())
    }

    /// # Safety
    ///
    /// `image` must be what [`serialize`](Self::serialize) gave, with only sound changes.
    pub unsafe fn with_image(&self, image: &[u8]) -> wasmtime::Result<Self> {
        let engine = self.engine();
        // SAFETY: The caller vouches for the bytes.
        unsafe {
            match self {
                Self::Module(_) => Module::deserialize(engine, image).map(Self::Module),
                #[cfg(feature = "component-model")]
                Self::Component(_) => Component::deserialize(engine, image).map(Self::Component),
            }
        }
    }
}

impl AsRef<[u8]> for Compiled {
    fn as_ref(&self) -> &[u8] {
        self.text()
    }
}
