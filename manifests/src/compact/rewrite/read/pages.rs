//! Gives Arrow's decoder the pages of one column chunk, and reserves the memory for each page and
//! its values before they are decoded.
//!
//! A page is passed on whole if there is room for the most that it can decode to. Otherwise it is
//! cut into pieces, from memory or from a temporary file.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nunatak_catalog::memory::Reservation;
use nunatak_catalog::{Error, Result};
use parquet::basic::Compression;
use parquet::column::page::{Page, PageMetadata, PageReader};
use parquet::errors::{ParquetError, Result as ParquetResult};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::serialized_reader::SerializedPageReader;
use parquet::schema::types::ColumnDescPtr;

use super::body::{Body, SMALLEST_SPILL_BYTES, SharedScratch, can_spill, spill};
use super::chunk::Chunk;
use super::header::{self, Header, Kind};
use super::split::{Dictionary, Splitter, can_split, width_of};
use super::{Context, LEVEL_BYTES, codecs, damaged};
use crate::compact::memory::out_of_memory;
use crate::compact::rewrite::failure;

/// What Arrow's decoder takes for a dictionary, beside a copy of it.
const DICTIONARY_DECODER_BYTES: usize = 5 << 10;
/// A page with no more values than this is not worth such a decoder, which matters when there are
/// thousands of columns.
const FEW_VALUES: usize = 256;

/// What the columns of a row group share while it is read.
pub(super) struct Shared {
    pub context: Arc<Context>,
    pub columns: usize,
    pub batch_rows: usize,
    pub piece_bytes: usize,
    /// A batch of several rows is given up once its values take more than this.
    pub max_batch_bytes: usize,
    pub scratch: SharedScratch,
    pub batch: Mutex<Batch>,
}

/// The batch of rows that is being decoded.
#[derive(Default)]
pub(super) struct Batch {
    number: u64,
    /// The size of the values that are known to be in it, in columns where that varies.
    bytes: usize,
    /// The memory for the values of the pages that it has used up.
    memory: Vec<Reservation>,
    /// Whether it was given up because of its size.
    pub is_too_large: bool,
    /// Why a page could not be read. Arrow would keep only the error's text.
    pub error: Option<Error>,
}

impl Shared {
    pub fn batch(&self) -> MutexGuard<'_, Batch> {
        self.batch.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn start_next_batch(&self) {
        let mut batch = self.batch();
        batch.number += 1;
        batch.bytes = 0;
        batch.memory.clear();
    }

    fn count(&self, bytes: usize) -> Result<()> {
        let mut batch = self.batch();
        batch.bytes += bytes;
        batch.is_too_large = self.batch_rows > 1 && batch.bytes > self.max_batch_bytes;
        if batch.is_too_large {
            return Err(out_of_memory());
        }
        Ok(())
    }
}

/// The memory of the page or the piece that the decoder is reading.
struct Current {
    _encoded: Reservation,
    decoded: Reservation,
    /// For a whole page, the number of the batch in which it was started.
    started_in: Option<u64>,
}

/// A dictionary page, and its memory.
struct DictionaryPage {
    values: Dictionary,
    /// The page as Arrow's decoder takes it. This is `None` if it has been spilled.
    whole: Option<Page>,
    /// The memory for the decoder's copy, once it has one.
    copy: Option<Reservation>,
    _memory: Reservation,
}

pub(super) struct Pages {
    shared: Arc<Shared>,
    column: ColumnDescPtr,
    codec: Compression,
    chunk: Chunk,
    dictionary: Option<DictionaryPage>,
    /// The page that is being cut into pieces, and its memory.
    splitter: Option<Box<(Splitter, Reservation)>>,
    /// A whole page that has to wait until the decoder has taken the dictionary.
    waiting: Option<Box<Page>>,
    current: Option<Current>,
}

/// A page that has been taken from its chunk.
struct Loaded {
    body: Body,
    /// This is `None` if the page has been spilled.
    whole: Option<Page>,
    memory: Reservation,
}

impl Pages {
    pub fn new(shared: &Arc<Shared>, metadata: &ColumnChunkMetaData, chunk: Chunk) -> Self {
        Self {
            shared: Arc::clone(shared),
            column: metadata.column_descr_ptr(),
            codec: metadata.compression(),
            chunk,
            dictionary: None,
            splitter: None,
            waiting: None,
            current: None,
        }
    }

    /// Decompresses one page. The `parquet` crate's reader holds about 100 KB for the codec, so no
    /// column keeps one.
    fn decompress(&mut self, header: &Header) -> Result<Page> {
        let length = header.length + header.compressed_bytes;
        let stored = self.chunk.peek(length)?.slice(..length);
        self.chunk.advance(length);
        let mut content = None;
        if header.is_compressed {
            let levels = header.uncompressed_levels();
            let body = &stored[header.length..];
            content = codecs::decompress(self.codec, body, levels, header.uncompressed_bytes)?;
        }
        let codec = if content.is_some() {
            Compression::UNCOMPRESSED
        } else {
            self.codec
        };
        let page = ColumnChunkMetaData::builder(Arc::clone(&self.column))
            .set_compression(codec)
            .set_total_compressed_size(length as i64)
            .build()
            .and_then(|alone| SerializedPageReader::new(Arc::new(stored), &alone, 0, None))
            .and_then(|mut reader| reader.get_next_page());
        let page = page.map_err(|error| failure("decompress a page", &error))?;
        let mut page = page.ok_or_else(|| damaged("a page"))?;
        if let Some(content) = content {
            let (Page::DataPage { buf, .. }
            | Page::DataPageV2 { buf, .. }
            | Page::DictionaryPage { buf, .. }) = &mut page;
            *buf = content.into();
        }
        Ok(page)
    }

    fn load(&mut self, header: &Header) -> Result<Loaded> {
        let context = Arc::clone(&self.shared.context);
        // The codecs decompress into a buffer of their own, and copy from there.
        let peak = header.length + header.compressed_bytes + 2 * header.uncompressed_bytes;
        let is_spillable = header.uncompressed_bytes > SMALLEST_SPILL_BYTES
            && context.allowance.is_largest
            && can_spill(self.codec)
            && can_split(&self.column, header);
        let memory = if is_spillable {
            context.take_if_spare(peak, self.shared.columns)
        } else {
            Some(context.take(peak)?)
        };
        let Some(mut memory) = memory else {
            let scratch = &self.shared.scratch;
            let (body, memory) = spill(&context, scratch, &mut self.chunk, header, self.codec)?;
            return Ok(Loaded {
                body,
                whole: None,
                memory,
            });
        };
        let page = self.decompress(header)?;
        memory.shrink_to(page.buffer().len());
        Ok(Loaded {
            body: Body::InMemory(page.buffer().clone()),
            whole: Some(page),
            memory,
        })
    }

    /// Returns the most that a page can add to one batch. A column with one value of a fixed size
    /// in each row adds nothing that the number of rows does not tell.
    fn decoded_bytes(&self, values: usize, encoding: i64, encoded_bytes: usize) -> usize {
        let is_repeated = self.column.max_rep_level() > 0;
        let in_batch = if is_repeated {
            values
        } else {
            values.min(self.shared.batch_rows)
        };
        let contents = match (width_of(&self.column), encoding) {
            (Some(_), _) if !is_repeated => 0,
            (Some(width), _) => in_batch.saturating_mul(width),
            (None, header::PLAIN_DICTIONARY | header::RLE_DICTIONARY) => {
                let dictionary = self.dictionary.as_ref();
                in_batch.saturating_mul(dictionary.map_or(0, |page| page.values.longest))
            }
            (None, header::DELTA_BYTE_ARRAY) => in_batch.saturating_mul(encoded_bytes),
            (None, _) => encoded_bytes,
        };
        let levels = if is_repeated { values * LEVEL_BYTES } else { 0 };
        contents.saturating_add(levels)
    }

    /// Takes the next data page. Returns what to give to the decoder, or `None` if the page is to
    /// be split.
    fn start_data_page(&mut self, header: &Header) -> Result<Option<Page>> {
        let context = Arc::clone(&self.shared.context);
        let loaded = self.load(header)?;
        let is_splittable = can_split(&self.column, header);
        let take = |bytes: usize, is_worthwhile: bool| {
            if !is_splittable {
                context.take(bytes).map(Some)
            } else if is_worthwhile {
                Ok(context.take_if_spare(bytes, self.shared.columns))
            } else {
                Ok(None)
            }
        };
        if let Some(page) = loaded.whole {
            let bytes = self.decoded_bytes(header.values, header.encoding, page.buffer().len());
            let mut decoded = take(bytes, bytes <= context.batch_bytes)?;
            let mut dictionary_page = None;
            if decoded.is_some()
                && header.uses_dictionary()
                && let Some(dictionary) = &mut self.dictionary
                && dictionary.copy.is_none()
            {
                if let Some(whole) = &dictionary.whole {
                    let bytes = whole.buffer().len() + DICTIONARY_DECODER_BYTES;
                    dictionary.copy = take(bytes, header.values > FEW_VALUES)?;
                }
                if dictionary.copy.is_some() {
                    dictionary_page = dictionary.whole.clone();
                } else {
                    decoded = None;
                }
            }
            if let Some(decoded) = decoded {
                self.current = Some(Current {
                    _encoded: loaded.memory,
                    decoded,
                    started_in: Some(self.shared.batch().number),
                });
                if dictionary_page.is_none() {
                    return Ok(Some(page));
                }
                self.waiting = Some(Box::new(page));
                return Ok(dictionary_page);
            }
        }
        if !is_splittable {
            return Err(out_of_memory());
        }
        let splitter = Splitter::new(&context, &self.column, header, loaded.body)?;
        self.splitter = Some(Box::new((splitter, loaded.memory)));
        Ok(None)
    }

    /// Returns the next piece of the page that is being split, if there is one.
    fn next_piece(&mut self) -> Result<Option<Page>> {
        let Some((splitter, _)) = self.splitter.as_deref_mut() else {
            return Ok(None);
        };
        let context = &self.shared.context;
        let dictionary = self.dictionary.as_mut().map(|page| &mut page.values);
        let piece = splitter.next_piece(context, dictionary, self.shared.piece_bytes)?;
        if splitter.left == 0 {
            self.splitter = None;
        }
        let encoded = piece.buffer().len();
        let decoded = self.decoded_bytes(piece.num_values() as usize, header::PLAIN, encoded);
        self.shared.count(decoded)?;
        self.current = Some(Current {
            _encoded: context.take(encoded)?,
            decoded: context.take(decoded)?,
            started_in: None,
        });
        Ok(Some(piece))
    }

    fn next_page(&mut self) -> Result<Option<Page>> {
        if let Some(page) = self.waiting.take() {
            return Ok(Some(*page));
        }
        // The decoder has used up its page, whose last values are now in the batch.
        if let Some(used) = self.current.take() {
            if used.started_in == Some(self.shared.batch().number) {
                self.shared.count(used.decoded.bytes())?;
            }
            self.shared.batch().memory.push(used.decoded);
        }
        loop {
            if let Some(piece) = self.next_piece()? {
                return Ok(Some(piece));
            }
            if self.chunk.remaining() == 0 {
                return Ok(None);
            }
            let header = self.chunk.header()?;
            match header.kind {
                Kind::Dictionary if self.dictionary.is_some() => {
                    return Err(damaged("a dictionary"));
                }
                Kind::Dictionary => {
                    let loaded = self.load(&header)?;
                    let context = &self.shared.context;
                    self.dictionary = Some(DictionaryPage {
                        values: Dictionary::new(context, &self.column, loaded.body, header.values)?,
                        whole: loaded.whole,
                        copy: None,
                        _memory: loaded.memory,
                    });
                }
                Kind::Data(_) | Kind::DataV2(_) if header.values > 0 => {
                    if let Some(page) = self.start_data_page(&header)? {
                        return Ok(Some(page));
                    }
                }
                _ => self.chunk.advance(header.length + header.compressed_bytes),
            }
        }
    }
}

impl Iterator for Pages {
    type Item = ParquetResult<Page>;

    fn next(&mut self) -> Option<Self::Item> {
        self.get_next_page().transpose()
    }
}

fn never_skipped() -> ParquetError {
    ParquetError::NYI("compaction reads every page".into())
}

impl PageReader for Pages {
    fn get_next_page(&mut self) -> ParquetResult<Option<Page>> {
        self.next_page().map_err(|error| {
            self.shared.batch().error = Some(error.clone());
            ParquetError::External(Box::new(error))
        })
    }

    fn peek_next_page(&mut self) -> ParquetResult<Option<PageMetadata>> {
        Err(never_skipped())
    }

    fn skip_next_page(&mut self) -> ParquetResult<()> {
        Err(never_skipped())
    }

    /// A piece may end within a row, so only the end of the chunk is known to be a row's end.
    fn at_record_boundary(&mut self) -> ParquetResult<bool> {
        Ok(self.splitter.is_none() && self.chunk.remaining() == 0)
    }
}
