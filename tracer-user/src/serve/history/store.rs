//! Keeps the pieces of the history in a directory, one file for each, so that they outlive the server.
//!
//! A segment that cannot be written gets a placeholder: an empty file with its name, which needs no
//! data block. Readers count a placeholder as a damaged segment.

use std::{
    fs::{self, DirBuilder, File, OpenOptions, TryLockError},
    io::{ErrorKind, Read, Write},
    ops::Range,
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};

use super::{History, Piece, Place, piece::LARGEST_BYTES};

const EXTENSION: &str = ".json.gz";
const UNFINISHED: &str = "unfinished";
/// An empty file that is renamed to a placeholder when no inode is free.
const RESERVE: &str = ".reserve";

fn parse_segment_name(path: &Path) -> Option<Place> {
    let mut numbers = path.file_name()?.to_str()?.strip_suffix(EXTENSION)?.splitn(3, '-');
    let mut parse_next = || numbers.next()?.parse().ok();
    Some(Place { span: parse_next()?..parse_next()?, run: parse_next()? })
}

/// The time range in a segment's file name, in Unix nanoseconds. `None` for any other file.
pub fn parse_segment_span(path: &Path) -> Option<Range<u64>> {
    parse_segment_name(path).map(|segment| segment.span)
}

fn create_file(path: &Path) -> std::io::Result<File> {
    OpenOptions::new().write(true).create_new(true).mode(0o600).open(path)
}

pub struct Store {
    path: PathBuf,
    /// Locked for as long as it is open.
    directory: File,
    saved: Vec<Place>,
    /// These stay for whoever wants to look, until they are too old.
    damaged: Vec<Place>,
    /// The placeholders that this process has created.
    placeholders: Vec<Place>,
    is_failing: bool,
}

impl Store {
    pub fn open(path: &Path) -> Result<Self> {
        ensure!(path.is_dir() || !path.exists(), "it is not a directory");
        // It names other people's processes.
        DirBuilder::new().recursive(true).mode(0o700).create(path)?;
        let directory = File::open(path)?;
        match directory.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another tracer is using it"),
            locked => locked?,
        }
        Ok(Self {
            path: path.to_owned(),
            directory,
            saved: Vec::new(),
            damaged: Vec::new(),
            placeholders: Vec::new(),
            is_failing: false,
        })
    }

    /// Fails if this process may not write there. A full disk is no reason.
    pub fn check_access(&self) -> Result<()> {
        use nix::unistd::{AccessFlags, eaccess};
        Ok(eaccess(&self.path, AccessFlags::W_OK | AccessFlags::X_OK)
            .map_err(std::io::Error::from)?)
    }

    fn file(&self, Place { run, span }: &Place) -> PathBuf {
        self.path.join(format!("{}-{}-{run}{EXTENSION}", span.start, span.end))
    }

    /// Skips and names each piece that does not open.
    pub fn load(&mut self) -> Result<History> {
        // Before any segment is written, since that could take the last inode.
        let _ = create_file(&self.path.join(RESERVE));
        let entries = fs::read_dir(&self.path)?.flatten();
        let mut places: Vec<_> = entries.filter_map(|it| parse_segment_name(&it.path())).collect();
        places.sort_by_key(|Place { run, span }| (*run, span.start, std::cmp::Reverse(span.end)));
        let mut pieces: Vec<Arc<Piece>> = Vec::new();
        for place in places {
            // The last server ended before it had removed the parts of a piece.
            if pieces.last().is_some_and(|last| last.place.covers(&place)) {
                self.saved.push(place);
                continue;
            }
            match self.read(&place) {
                Ok(piece) => {
                    pieces.push(piece.into());
                    self.saved.push(place);
                }
                Err(error) => {
                    log::warn!(
                        "skipping {}, which is damaged: {error:#}",
                        self.file(&place).display()
                    );
                    self.damaged.push(place);
                }
            }
        }
        let is_outermost = |inner: &&Place| !self.damaged.iter().any(|outer| outer.covers(inner));
        let find_gaps = |segment: &Place| segment.find_gaps(pieces.iter().map(|it| &it.place));
        let holes = self.damaged.iter().filter(is_outermost).flat_map(find_gaps).collect();
        Ok(History { holes, pieces })
    }

    fn read(&self, place: &Place) -> Result<Piece> {
        let mut bytes = Vec::new();
        let file = OpenOptions::new()
            .read(true)
            .custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK)
            .open(self.file(place))?;
        file.take(LARGEST_BYTES).read_to_end(&mut bytes)?;
        ensure!(!bytes.is_empty(), "it is empty: the server could not write it");
        let piece = Piece::of_bytes(place.clone(), bytes);
        let recording = piece.open()?;
        ensure!(
            recording.parts() == 1 && recording.span().start == place.span.start,
            "its name does not give its time"
        );
        Ok(piece)
    }

    /// Makes the directory match `history`. What cannot be written now is tried again the next time.
    /// The error describes what would be lost if the server stopped now.
    pub fn update(&mut self, history: &History) -> Result<()> {
        let pieces = history.pieces();
        let mut failure = None;
        for piece in pieces.iter().rev() {
            if !self.saved.contains(&piece.place) {
                match self.write(piece) {
                    Ok(()) => self.saved.push(piece.place.clone()),
                    Err(error) => failure = Some(error),
                }
            }
        }
        let is_unsaved = |piece: &&Arc<Piece>| !self.saved.contains(&piece.place);
        let unsaved: Vec<_> = pieces.iter().filter(is_unsaved).map(|piece| &piece.place).collect();
        let is_spare = |place: &mut Place| {
            pieces.iter().all(|piece| piece.place != *place)
                && unsaved.iter().all(|outer| !outer.covers(place))
        };
        let mut spare: Vec<_> = self.saved.extract_if(.., is_spare).collect();
        let contains_hole = |Place { span, .. }: &Place| {
            history.holes.iter().any(|hole| span.start <= hole.start && hole.end <= span.end)
        };
        spare.extend(self.damaged.extract_if(.., |segment| !contains_hole(segment)));
        spare.iter().for_each(|place| _ = fs::remove_file(self.file(place)));

        // A compacted segment whose parts are all on disk is no loss.
        let (mut missing, mut missing_ns) = (Vec::new(), 0);
        for segment in unsaved {
            let gaps = segment.find_gaps(self.saved.iter());
            missing_ns += gaps.iter().map(|gap| gap.end.saturating_sub(gap.start)).sum::<u64>();
            missing.extend((!gaps.is_empty()).then_some(segment));
        }
        self.update_placeholders(&missing);

        match (&failure, std::mem::replace(&mut self.is_failing, failure.is_some())) {
            (Some(error), false) => {
                log::warn!(
                    "cannot save the history in {}: {error:#}; it stays in memory",
                    self.path.display()
                );
            }
            (None, true) => log::warn!("the history is saved in {} again", self.path.display()),
            _ => {}
        }
        let Some(error) = failure.filter(|_| !missing.is_empty()) else { return Ok(()) };
        let unmarked_count = missing.iter().filter(|it| !self.placeholders.contains(it)).count();
        let note = match unmarked_count {
            0 => String::new(),
            _ => format!(", and a restart will not count {unmarked_count} of its segments as lost"),
        };
        Err(error.context(format!(
            "{:.1?} of history is lost, since it could not be saved in {}{note}",
            Duration::from_nanos(missing_ns),
            self.path.display()
        )))
    }

    /// Creates a placeholder for each segment in `missing`, and removes the obsolete ones.
    fn update_placeholders(&mut self, missing: &[&Place]) {
        let reserve = self.path.join(RESERVE);
        // A successful write has replaced these.
        self.placeholders.retain(|segment| !self.saved.contains(segment));
        let mut unmarked = Vec::new();
        for &segment in missing {
            if self.placeholders.contains(segment) {
                continue;
            }
            let path = self.file(segment);
            let is_marked = match create_file(&path) {
                Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                    fs::rename(&reserve, &path).is_ok()
                }
                _ => true,
            };
            if is_marked { &mut self.placeholders } else { &mut unmarked }.push(segment.clone());
        }
        let is_obsolete = |segment: &mut Place| {
            !missing.contains(&&*segment) && !unmarked.iter().any(|outer| outer.covers(segment))
        };
        let obsolete: Vec<_> = self.placeholders.extract_if(.., is_obsolete).collect();
        obsolete.iter().for_each(|segment| _ = fs::remove_file(self.file(segment)));
        let _ = create_file(&reserve);
        if !missing.is_empty() {
            let _ = self.directory.sync_all();
        }
    }

    fn write(&self, piece: &Piece) -> Result<()> {
        let unfinished = self.path.join(UNFINISHED);
        let _ = fs::remove_file(&unfinished);
        let write = || {
            let mut file = create_file(&unfinished)?;
            file.write_all(piece.bytes())?;
            file.sync_data()?;
            fs::rename(&unfinished, self.file(&piece.place))?;
            // Before the parts that it replaces are removed.
            self.directory.sync_all()
        };
        write().inspect_err(|_| _ = fs::remove_file(&unfinished)).context("a write failed")
    }
}

#[cfg(test)]
mod tests {
    use super::{
        super::tests::{DAY, cut},
        *,
    };
    use crate::os::wall_clock::{Moment, Window};

    fn queries(history: &History) -> u64 {
        history.window(Default::default()).unwrap().unwrap().rows[0].usage.queries
    }

    fn count_segment_files(directory: &Path) -> usize {
        fs::read_dir(directory)
            .unwrap()
            .flatten()
            .filter_map(|it| parse_segment_name(&it.path()))
            .count()
    }

    #[test]
    fn unsaved_time_is_an_error_and_a_hole_until_a_write_succeeds() {
        const SEGMENT_COUNT: u64 = 40;
        for saved_count in [1, 2, 5, 18, 39] {
            let directory = tempfile::tempdir().unwrap();
            let (mut store, mut history) =
                (Store::open(directory.path()).unwrap(), History::default());
            // A directory with the temporary file's name makes every write fail.
            let temporary_path = directory.path().join(UNFINISHED);
            for index in 0..SEGMENT_COUNT {
                if index == saved_count {
                    fs::create_dir(&temporary_path).unwrap();
                }
                history.add(cut(30 * index, 1000));
                history.tidy(DAY).unwrap();
                assert_eq!(store.update(&history).is_ok(), index < saved_count);
            }
            let reload = || {
                let copy = tempfile::tempdir().unwrap();
                for entry in fs::read_dir(directory.path()).unwrap().flatten() {
                    if entry.path() != temporary_path {
                        fs::copy(entry.path(), copy.path().join(entry.file_name())).unwrap();
                    }
                }
                let loaded = Store::open(copy.path()).unwrap().load().unwrap();
                let hole_ns: u64 = loaded.holes.iter().map(|hole| hole.end - hole.start).sum();
                (queries(&loaded), Duration::from_nanos(hole_ns).as_secs() / 30)
            };
            assert_eq!(reload(), (saved_count, SEGMENT_COUNT - saved_count));
            fs::remove_dir(&temporary_path).unwrap();
            store.update(&history).unwrap();
            assert_eq!(reload(), (SEGMENT_COUNT, 0));
            assert_eq!(count_segment_files(directory.path()), history.pieces.len());
        }
    }

    #[test]
    fn what_is_saved_is_loaded_once_but_for_a_damaged_piece() {
        let directory = tempfile::tempdir().unwrap();
        let (mut store, mut history) = (Store::open(directory.path()).unwrap(), History::default());
        assert!(Store::open(directory.path()).is_err());
        (0..10).for_each(|at| history.add(cut(30 * at, 1000)));
        store.update(&history).unwrap();
        let parts = history.clone();
        history.tidy(DAY).unwrap();
        store.update(&history).unwrap();
        let files = || count_segment_files(directory.path());
        assert!(files() == history.pieces.len() && files() < 10);

        // As if it had been killed before it removed the parts.
        parts.pieces.iter().for_each(|part| store.write(part).unwrap());
        let (second, in_second) = (
            store.file(&history.pieces[1].place),
            history.pieces[1].open().unwrap().rows[0].usage.queries,
        );
        drop(store);
        let load = || Store::open(directory.path()).unwrap().load().unwrap();
        assert_eq!(queries(&load()), 10);
        let mut store = Store::open(directory.path()).unwrap();
        let loaded = store.load().unwrap();
        store.update(&loaded).unwrap();
        assert_eq!(files(), history.pieces.len());
        drop(store);
        let bytes = fs::read(&second).unwrap();
        fs::write(&second, &bytes[..bytes.len() - 5]).unwrap();
        assert_eq!(queries(&load()), 10 - in_second);
        assert_eq!(load().window(Default::default()).unwrap().unwrap().lost().total(), 1);
        let at = |ns: u64| jiff::Timestamp::from_nanosecond(ns.into()).ok().map(Moment::At);
        let hole = history.pieces[1].span();
        assert!(load().has_hole_in(Window { since: at(hole.start + 1), until: at(hole.end) }));
        assert!(!load().has_hole_in(Window { since: at(hole.end), until: None }));
    }

    #[test]
    fn what_was_recorded_after_the_clock_was_set_back_outlives_a_restart() {
        let (directory, mut history) = (tempfile::tempdir().unwrap(), History::default());
        for start in (0..1800).step_by(30).chain([100, 130]) {
            history.add(cut(start, 1000));
            history.tidy(DAY).unwrap();
        }
        Store::open(directory.path()).unwrap().update(&history).unwrap();
        let places = |it: &History| it.pieces.iter().map(|it| it.place.clone()).collect::<Vec<_>>();
        assert_eq!(
            places(&Store::open(directory.path()).unwrap().load().unwrap()),
            places(&history)
        );
    }
}
