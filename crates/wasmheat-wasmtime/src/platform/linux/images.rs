//! The host's executable and libraries, and where their unwind tables are.
#![allow(unsafe_code)]

use std::ffi::{CStr, CString, c_int, c_void};
use std::ops::Range;
use std::ptr::{self, NonNull};

use wasmheat_core::unwind::cfi::Tables;

pub struct HostImages {
    /// In ascending order of their code.
    images: Vec<Image>,
    /// How many objects the process had ever loaded.
    loads: u64,
}

pub struct Image {
    code: Range<usize>,
    /// The `.eh_frame_hdr` section.
    index: Option<Range<usize>>,
    readable: Vec<Range<usize>>,
    _pin: Option<Pin>,
}

/// A reference to a library, which keeps `dlclose` from unmapping its tables under a handler.
struct Pin(NonNull<c_void>);

// SAFETY: The handle is only passed to `dlclose`, which any thread may call.
unsafe impl Send for Pin {}
// SAFETY: A shared reference gives no access to the handle.
unsafe impl Sync for Pin {}

impl Drop for Pin {
    fn drop(&mut self) {
        // SAFETY: The handle came from `dlopen`, and is closed once.
        unsafe { libc::dlclose(self.0.as_ptr()) };
    }
}

impl HostImages {
    pub fn load() -> Self {
        // The loader is locked while it lists objects, so they are pinned in between two listings.
        let mut names = Vec::new();
        for_each_object(|_, name| names.push(name.to_owned()));
        let mut pins: Vec<_> = names.into_iter().map(|name| (pin(&name), name)).collect();

        let (mut images, mut loads) = (Vec::new(), 0);
        for_each_object(|object, name| {
            loads = object.dlpi_adds;
            let pinned = pins
                .iter_mut()
                .find(|(_, pinned)| pinned.as_c_str() == name);
            let pin = pinned.and_then(|(pin, _)| pin.take());
            // The executable, which comes first, and the vDSO are never unloaded.
            let is_permanent =
                images.is_empty() || name.is_empty() || name.to_bytes().starts_with(b"linux-vdso");
            if pin.is_some() || is_permanent {
                images.push(Image::new(object, pin));
            }
        });
        images.sort_by_key(|image| image.code.start);
        Self { images, loads }
    }

    pub fn are_current(&self) -> bool {
        let mut loads = 0;
        for_each_object(|object, _| loads = object.dlpi_adds);
        loads == self.loads
    }

    pub fn at(&self, address: usize) -> Option<&Image> {
        let position = self
            .images
            .partition_point(|image| image.code.end <= address);
        self.images
            .get(position)
            .filter(|image| image.code.contains(&address))
    }
}

impl Image {
    fn new(object: &libc::dl_phdr_info, pin: Option<Pin>) -> Self {
        // SAFETY: The loader gives the place and number of the object's program headers.
        let headers =
            unsafe { std::slice::from_raw_parts(object.dlpi_phdr, object.dlpi_phnum.into()) };
        let segments = |kind: u32, flags: u32| {
            let matching = headers
                .iter()
                .filter(move |at| at.p_type == kind && at.p_flags & flags == flags);
            matching.map(|header| {
                let start = object.dlpi_addr.wrapping_add(header.p_vaddr) as usize;
                start..start + header.p_memsz as usize
            })
        };
        let code = segments(libc::PT_LOAD, libc::PF_X)
            .reduce(|a, b| a.start.min(b.start)..a.end.max(b.end));
        Self {
            code: code.unwrap_or(0..0),
            index: segments(libc::PT_GNU_EH_FRAME, 0).next(),
            readable: segments(libc::PT_LOAD, libc::PF_R).collect(),
            _pin: pin,
        }
    }

    /// The bytes from `address` to the end of its segment. `.eh_frame` has no recorded length.
    fn bytes_from(&self, address: usize) -> Option<&[u8]> {
        let segment = self
            .readable
            .iter()
            .find(|segment| segment.contains(&address))?;
        // SAFETY: The segment is mapped and readable, and the image is pinned or permanent.
        // Linkers put unwind tables in segments that are never written.
        Some(unsafe {
            std::slice::from_raw_parts(ptr::with_exposed_provenance(address), segment.end - address)
        })
    }
}

impl Tables for Image {
    fn index(&self) -> Option<(u64, &[u8])> {
        let index = self.index.as_ref()?;
        let bytes = self.bytes_from(index.start)?.get(..index.len())?;
        Some((index.start as u64, bytes))
    }

    fn frames(&self, address: u64) -> Option<&[u8]> {
        self.bytes_from(address as usize)
    }
}

fn pin(name: &CString) -> Option<Pin> {
    if name.is_empty() {
        return None;
    }
    // SAFETY: With RTLD_NOLOAD nothing is loaded, so no initializer runs.
    NonNull::new(unsafe { libc::dlopen(name.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) })
        .map(Pin)
}

fn for_each_object(mut visit: impl FnMut(&libc::dl_phdr_info, &CStr)) {
    type Visitor<'a> = &'a mut dyn FnMut(&libc::dl_phdr_info, &CStr);

    unsafe extern "C" fn each(
        object: *mut libc::dl_phdr_info,
        _size: usize,
        visitor: *mut c_void,
    ) -> c_int {
        // SAFETY: The loader passes a valid description, whose name is null or a C string, and
        // hands back the pointer that it was given below.
        unsafe {
            let name = (*object).dlpi_name;
            let name = if name.is_null() {
                c""
            } else {
                CStr::from_ptr(name)
            };
            (*visitor.cast::<Visitor<'_>>())(&*object, name);
        }
        0
    }

    let mut visitor: Visitor<'_> = &mut visit;
    // SAFETY: `each` matches the callback's type, and `visitor` outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(each), (&raw mut visitor).cast()) };
}
