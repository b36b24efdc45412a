//! Split DWARF: a module has only a skeleton of each unit, with its lines. The entries are in a
//! `.dwo` file for each unit, or in one `.dwp` package for all.

use std::collections::HashMap;
use std::path::{Path, PathBuf};

use gimli::{DwarfPackage, DwoId, Reader as _, Section, SectionId, Unit, UnitRef};
use wasmheat_wasm::Binary;

use super::attributes::string;
use super::error::DwarfError;
use super::sections::{self, Reader, Sections};
use super::survey::{self, Steps};
use crate::links::{Links, is_local};

/// Finds the other halves of one module's skeletons.
pub(crate) struct SplitFiles<'a> {
    links: &'a mut Links,
    /// The file with the skeletons, and the module if that is another.
    neighbours: Vec<PathBuf>,
    /// A package that the user has supplied.
    supplied: Option<Binary>,
    /// `None` until the first skeleton.
    packages: Option<Vec<DwarfPackage<Reader>>>,
    files: HashMap<PathBuf, Result<Binary, String>>,
    /// Why a package beside the module could not be used.
    package_fault: Option<String>,
}

impl<'a> SplitFiles<'a> {
    /// `holder` is the file with the skeletons, if that is not the module.
    pub fn new(links: &'a mut Links, holder: Option<&Path>, supplied: Option<Binary>) -> Self {
        let neighbours = holder.into_iter().chain(links.module_path());
        Self {
            neighbours: neighbours.map(Path::to_owned).collect(),
            links,
            supplied,
            packages: None,
            files: HashMap::new(),
            package_fault: None,
        }
    }

    pub fn is_package(file: &Binary) -> bool {
        file.module_count() == 1 && file.custom_section(0, ".debug_cu_index").is_some()
    }

    /// Sections whose first unit is the skeleton's other half. The inner error says why there are
    /// none.
    pub(super) fn find(
        &mut self,
        skeleton: UnitRef<'_, Reader>,
        id: DwoId,
        steps: &mut Steps,
    ) -> Result<Result<Sections, String>, DwarfError> {
        for package in self.packages(steps) {
            if let Ok(Some(sections)) = package.find_cu(id, skeleton.dwarf)
                && let Some(sections) = starting_at(sections, id, steps)?
            {
                return Ok(Ok(sections));
            }
        }
        let name = skeleton.dwo_name().ok().flatten();
        let name = name.and_then(|name| skeleton.attr_string(name).ok());
        let name = name.as_ref().map(string).unwrap_or_default();
        let folder = skeleton.comp_dir.as_ref().map(string).unwrap_or_default();
        let mut fault = None;
        for path in self.candidates(&folder, &name) {
            let sections = match self.read(&path, steps) {
                Ok(file) => dwo_sections(&file, skeleton.dwarf),
                Err(cause) => {
                    fault.get_or_insert(cause);
                    continue;
                }
            };
            if let Some(sections) = starting_at(sections, id, steps)? {
                return Ok(Ok(sections));
            }
            fault.get_or_insert(format!(
                "{} is damaged, or from another build",
                path.display()
            ));
        }
        let fault = fault.or_else(|| self.package_fault.clone());
        Ok(Err(fault.unwrap_or_else(|| match self.packages(steps) {
            [] => format!("{name} was not found"),
            _ => format!("{name} was not found, and the .dwp file is from another build"),
        })))
    }

    /// The files that exist: beside the module, where the compiler wrote it, and by its last name.
    fn candidates(&self, compiled_in: &str, name: &str) -> Vec<PathBuf> {
        let recorded = crate::paths::join(compiled_in, name);
        let last_name = name.rsplit(['/', '\\']).next().unwrap_or_default();
        let folders = self.neighbours.iter().filter_map(|file| file.parent());
        let paths = [name, &recorded, last_name].into_iter();
        let paths = paths.filter(|path| is_local(path) && !last_name.is_empty());
        let paths = paths.flat_map(|path| {
            let rooted = Path::new(path).is_absolute().then(|| PathBuf::from(path));
            (folders.clone().map(move |folder| folder.join(path))).chain(rooted)
        });
        paths.filter(|path| path.exists()).collect()
    }

    fn packages(&mut self, steps: &mut Steps) -> &[DwarfPackage<Reader>] {
        if self.packages.is_none() {
            let mut files = Vec::from_iter(self.supplied.take());
            (files.iter()).for_each(|file| steps.allow(file.bytes().len()));
            let beside =
                |file: &PathBuf| [file.with_added_extension("dwp"), file.with_extension("dwp")];
            let paths = self.neighbours.iter().flat_map(beside);
            for path in Vec::from_iter(paths.filter(|path| path.exists())) {
                match self.read(&path, steps) {
                    Ok(file) => files.push(file),
                    Err(cause) => self.package_fault = Some(cause),
                }
            }
            let packages = files.iter().filter_map(|file| {
                let section = |id| gimli::Result::Ok(sections::split_section(file, id));
                let empty = sections::split_section(file, SectionId::DebugAranges);
                let fault = |cause| format!("its .dwp file is damaged: {cause}");
                let package = DwarfPackage::load(section, empty);
                (package.map_err(|cause| self.package_fault = Some(fault(cause)))).ok()
            });
            self.packages = Some(packages.collect());
        }
        self.packages.as_deref().unwrap_or_default()
    }

    fn read(&mut self, path: &Path, steps: &mut Steps) -> Result<Binary, String> {
        let file = self.files.entry(path.to_owned()).or_insert_with(|| {
            let bytes = self.links.read(path)?;
            steps.allow(bytes.len());
            Binary::parse(bytes).map_err(|cause| format!("{}: {cause}", path.display()))
        });
        file.clone()
    }
}

/// The other half of `skeleton`, from the sections that [`SplitFiles::find`] has given.
pub(super) fn open(sections: &Sections, skeleton: &Unit<Reader>) -> gimli::Result<Unit<Reader>> {
    let header = sections.units().next()?;
    let mut unit = sections.unit(header.ok_or(gimli::Error::MissingUnitDie)?)?;
    unit.copy_relocated_attributes(skeleton);
    Ok(unit)
}

fn dwo_sections(file: &Binary, parent: &Sections) -> Sections {
    let section = |id| Ok::<_, std::convert::Infallible>(sections::split_section(file, id));
    let Ok(mut sections) = Sections::load(section);
    sections.make_dwo(parent);
    sections
}

/// Leaves out the units before the one with this id, as addr2line takes the first.
fn starting_at(
    mut sections: Sections,
    id: DwoId,
    steps: &mut Steps,
) -> Result<Option<Sections>, DwarfError> {
    let (headers, _) = survey::headers(&mut sections, steps)?;
    for header in headers.iter().filter(|it| survey::describes_code(it)) {
        match survey::open(&sections, header, steps) {
            Ok(unit) if unit.dwo_id == Some(id) => {
                let mut info = sections.debug_info.reader().clone();
                info.skip(header.offset().0)?;
                sections.debug_info = info.into();
                return Ok(Some(sections));
            }
            Err(DwarfError::TooCostly) => return Err(DwarfError::TooCostly),
            _ => {}
        }
    }
    Ok(None)
}
